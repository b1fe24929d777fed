"""Telling joblib of the backend, whichever of the two is imported first. joblib has no entry points.

Every `import fairgrant` runs this, so it imports nothing.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_REGISTRY = "joblib.parallel"


def install() -> None:
    if hasattr(sys.modules.get(_REGISTRY), "register_parallel_backend"):
        _register(sys.modules[_REGISTRY])
    else:
        sys.meta_path.insert(0, _Finder())


def _register(module: "ModuleType") -> None:
    module.register_parallel_backend("fairgrant", _make_backend)


def _make_backend(**options: "Any") -> object:
    from fairgrant.client.joblib.backend import FairgrantBackend

    return FairgrantBackend(**options)


class _Finder:
    """Finds nothing itself. It stays in place, since other threads may be going through the list."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != _REGISTRY:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, inner: "Any") -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._inner, name)

    def exec_module(self, module: "ModuleType") -> None:
        self._inner.exec_module(module)
        _register(module)
