"""Fairgrant: a fair, fast batch scheduler.

The public modules are this one, `drivers`, `gang`, `policies`, `providers`, `queuefiles` and `replies`.
"""

# Every command and every task that reports progress imports this, so it imports no library, nor `typing`.
from fairgrant import _joblib_hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant import gang
    from fairgrant.client.client import Client
    from fairgrant.client.errors import FairgrantError, Refused, Unavailable, WorkerLost
    from fairgrant.client.executor.executor import Executor
    from fairgrant.client.job import Job
    from fairgrant.client.task import progress
    from fairgrant.simulator.replay import simulate

__all__ = [
    "Client",
    "Executor",
    "FairgrantError",
    "Job",
    "Refused",
    "Unavailable",
    "WorkerLost",
    "gang",
    "progress",
    "simulate",
]

_HOMES = {
    "Client": "client.client",
    "Executor": "client.executor.executor",
    "FairgrantError": "client.errors",
    "Job": "client.job",
    "Refused": "client.errors",
    "Unavailable": "client.errors",
    "WorkerLost": "client.errors",
    "progress": "client.task",
    "simulate": "simulator.replay",
}

_joblib_hook.install()


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "gang":
        return import_module(f"{__name__}.gang")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
