"""joblib's calls on an Executor's workers."""

import inspect
import math
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

from joblib.parallel import AutoBatchingMixin, FallbackToBackend, ParallelBackendBase, ThreadingBackend

from fairgrant.api.units import parse_amount
from fairgrant.client.client import Client
from fairgrant.client.executor.executor import MOST_WORKERS, Executor
from fairgrant.client.joblib import arrays, reuse

# joblib keeps `require` for itself.
_OPTIONS = {*inspect.signature(Executor).parameters, "labels"} - {"max_workers", "require"}
_RECOUNT_SECONDS = 10.0
# While no node suits, as before a pool has started any.
_UNKNOWN_SLOTS = 32


class FairgrantBackend(ParallelBackendBase):  # type: ignore[misc]
    """What `parallel_config` holds. Calls may overlap under it, so each `Parallel` gets a `_Session`."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None, **options: Any) -> None:
        if unknown := options.keys() - _OPTIONS:
            known = ", ".join(sorted(_OPTIONS))
            raise TypeError(f"the fairgrant backend has no option {min(unknown)!r}; it takes n_jobs, {known}")
        super().__init__(nesting_level=nesting_level)
        self._options = options
        self._slots = 0
        self._counted_at = -math.inf

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs is 0; give a number of workers, or -1 for as many as fit")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._slots, self._counted_at = _count_slots(self._options), time.monotonic()
        # With 1, joblib would run the calls here.
        return min(max(self._slots + 1 + (n_jobs or -1), 2), MOST_WORKERS)

    def configure(self, n_jobs: int = -1, parallel: Any = None, **given: Any) -> int:
        own = {name: value for name, value in given.items() if name in _OPTIONS}
        counter = FairgrantBackend(**{**self._options, **own}) if own else self
        workers = counter.effective_n_jobs(n_jobs)
        if workers == 1:
            return 1
        raise FallbackToBackend(_Session(workers, counter._options, self.nesting_level))


class _Session(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True

    def __init__(self, workers: int, options: Mapping[str, Any], nesting_level: int | None) -> None:
        super().__init__(nesting_level=nesting_level)
        self._workers = workers
        self._options = {"name": "joblib", **options, "max_workers": workers}
        self._options["require"] = self._options.pop("labels", None)
        self._lease: reuse.Lease | None = None
        self._unfinished: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        return self._workers

    def configure(self, n_jobs: int = -1, parallel: Any = None, **given: Any) -> int:
        self.parallel = parallel
        self._least_bytes = given.get("max_nbytes") if given.get("mmap_mode") else None
        self._copies = given.get("mmap_mode") != "r"
        return self._workers

    def start_call(self) -> None:
        self._lease = self._lease or reuse.borrow(self._options)
        # Arrays may have changed since the last call.
        self._packer = arrays.Packer(self._least_bytes, self._copies)

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], None]) -> Future[Any]:
        outcome: Future[Any] = Future()
        outcome.add_done_callback(callback)
        self._send(self._lease, arrays.PackedBatch(func, self._packer), outcome)
        return outcome

    def _send(self, lease: reuse.Lease | None, batch: arrays.PackedBatch, outcome: Future[Any]) -> None:
        """It raises nothing, since joblib would not hear of an error on the thread that runs callbacks."""

        def finish(call: Future[Any]) -> None:
            self._unfinished.discard(call)
            if isinstance(error := call.exception(), arrays.NotHeld):
                self._send(lease, batch.whole(), outcome)
            elif error is not None:
                self._packer.explain(error)
                outcome.set_exception(error)
            else:
                outcome.set_result(call.result())

        try:
            if lease is None or lease is not self._lease:
                raise RuntimeError("the call of Parallel has ended")
            call = lease.executor.submit(batch)
        except Exception as error:
            outcome.set_exception(error)
        else:
            self._unfinished.add(call)
            call.add_done_callback(finish)

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Calls that are running can be stopped only with their workers."""
        if self._unfinished and (lease := self._lease):
            self._lease = None
            lease.abort()

    def terminate(self) -> None:
        if lease := self._lease:
            self._lease = None
            lease.give_back()
        self.reset_batch_stats()

    def get_nested_backend(self) -> tuple[Any, None]:
        return _GrantedThreads(nesting_level=(self.nesting_level or 0) + 1), None


class _GrantedThreads(ThreadingBackend):  # type: ignore[misc]
    """For a `Parallel` inside a call, where -1 means the worker's CPUs and not all of its node's."""

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs is not None and n_jobs < 0:
            granted = os.environ.get("OMP_NUM_THREADS", "")
            return max((int(granted) if granted.isdecimal() else 1) + 1 + n_jobs, 1)
        return int(super().effective_n_jobs(n_jobs))


def _count_slots(options: Mapping[str, Any]) -> int:
    """How many workers the ready nodes could hold. Labels and shares may allow fewer."""
    asked = {"cpu": 1, **(options.get("resources") or {})}
    size = {name: parse_amount(name, amount) for name, amount in asked.items()}
    with ExitStack() as stack:
        nodes = (options.get("client") or stack.enter_context(Client())).nodes()
    slots = 0
    for node in nodes:
        if node["state"] == "ready" and node["name"] not in options.get("exclude", ()):
            fits = (int(node["capacity"].get(name, 0) / amount) for name, amount in size.items() if amount)
            slots += min(fits, default=0)
    return slots or _UNKNOWN_SLOTS
