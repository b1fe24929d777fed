"""Fairgrant: a fair, fast batch scheduler."""

# Every command and every task that reports progress imports this, so it imports no library, nor `typing`.
from fairgrant import _joblib_hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.client.client import Client
    from fairgrant.client.driver import Driver
    from fairgrant.client.errors import FairgrantError, Refused, Unavailable, WorkerLost
    from fairgrant.client.executor.executor import Executor
    from fairgrant.client.job import Job
    from fairgrant.client.task import progress
    from fairgrant.core.policies import Contender, Depth, Policy
    from fairgrant.simulator.replay import simulate

__all__ = [
    "Client",
    "Contender",
    "Depth",
    "Driver",
    "Executor",
    "FairgrantError",
    "Job",
    "Policy",
    "Refused",
    "Unavailable",
    "WorkerLost",
    "progress",
    "simulate",
]

_HOMES = {
    "Client": "client.client",
    "Contender": "core.policies",
    "Depth": "core.policies",
    "Driver": "client.driver",
    "Executor": "client.executor.executor",
    "FairgrantError": "client.errors",
    "Job": "client.job",
    "Policy": "core.policies",
    "Refused": "client.errors",
    "Unavailable": "client.errors",
    "WorkerLost": "client.errors",
    "progress": "client.task",
    "simulate": "simulator.replay",
}

_joblib_hook.install()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
