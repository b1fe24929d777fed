"""Keeps a gang's members from training alone, under XGBoost or torchrun.

XGBoost reads no tracker's address from the environment, and torchrun's options override what it reads there.
Any Python from 3.8 on may import this as it starts, so it stands alone and does little until those load.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_ADDRESSES = ("dmlc_tracker_uri", "federated_server_address")


def _joining(init: Callable[..., None]) -> Callable[..., None]:
    import json

    ours = json.loads(os.environ.get("FAIRGRANT_XGBOOST", "{}"))
    has_joined = False

    def join(**arguments: Any) -> None:
        nonlocal has_joined
        if any(name in arguments and arguments[name] != ours.get(name) for name in _ADDRESSES):
            return init(**arguments)  # the program has a tracker of its own
        if ours:
            _check_tracker(has_joined)
            has_joined = True
        elif _has_peers():
            raise RuntimeError(
                "XGBoost has no tracker, so each member would train alone; "
                "submit the gang with --tracker xgboost"
            )
        return init(**{**ours, **arguments})

    return join


def _check_tracker(has_joined: bool) -> None:
    ours, theirs = sys.modules["xgboost"].__version__, os.environ.get("FAIRGRANT_XGBOOST_VERSION")
    if ours != theirs:
        raise RuntimeError(
            f"this member has XGBoost {ours} and the gang's tracker has {theirs}; "
            "install one version on every node, or name the job's interpreter with --tracker-python"
        )
    if has_joined:
        raise RuntimeError("XGBoost's tracker serves one session; do all the work in one CommunicatorContext")


def _warning(train: Callable[..., Any]) -> Callable[..., Any]:
    import warnings

    def warn_if_alone(*arguments: Any, **keywords: Any) -> Any:
        if _has_peers() and not sys.modules["xgboost.collective"].is_distributed():
            warnings.warn(
                "this member of a gang is training alone; to train together, submit with --tracker xgboost "
                "and train inside `with xgboost.collective.CommunicatorContext():`",
                stacklevel=2,
            )
        return train(*arguments, **keywords)

    return warn_if_alone


def _one_world(launch: Callable[..., Any]) -> Callable[..., Any]:
    def launch_with_peers(config: Any, *arguments: Any, **keywords: Any) -> Any:
        if _has_peers() and (config.max_nodes == 1 or config.rdzv_endpoint == "localhost:0"):
            raise SystemExit(
                "with --standalone or --nnodes=1, each member of this gang would train a model of its own; "
                "leave the option out, as in `torchrun train.py`"
            )
        return launch(config, *arguments, **keywords)

    return launch_with_peers


def _has_peers() -> bool:
    return os.environ.get("FAIRGRANT_SIZE", "1") != "1"


_WRAPPED: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "xgboost.collective": ("init", _joining),
    "xgboost.training": ("train", _warning),
    "torch.distributed.launcher.api": ("launch_agent", _one_world),
}


class _Finder:
    """Wraps a function of each of those modules as soon as the module has loaded."""

    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _WRAPPED:
            return None
        from functools import wraps
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return None
        loader: Any = spec.loader
        load, (function, wrap) = loader.exec_module, _WRAPPED[name]

        def load_and_wrap(module: Any) -> None:
            load(module)
            if original := getattr(module, function, None):
                setattr(module, function, wraps(original)(wrap(original)))

        loader.exec_module = load_and_wrap
        return spec


def _run_the_one_that_this_hides() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder)
    _run_the_one_that_this_hides()
