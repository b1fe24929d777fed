"""Keeping an Executor's grants in step with its calls, and its workers running under them."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fairgrant.client.errors import FairgrantError, Unavailable
from fairgrant.client.executor import launch, pickling
from fairgrant.client.executor.pool import Pool, Worker
from fairgrant.client.transport import logger

if TYPE_CHECKING:
    from fairgrant.api.views import Amounts
    from fairgrant.client.client import Client
    from fairgrant.client.drivers.driver import Command, Driver, Event
    from fairgrant.client.drivers.requests import Request

STAGE = "workers"

_LOOK_SECONDS = 0.25
_NOTICE_SECONDS = 10.0
# Requests wait for up to this many more workers, or as many again as there are.
_FEWEST_WAITING = 32
# A worker yields only after this many times as long as it took to start, which bounds the cost to 5%.
_YIELD_PAYBACK = 20
_MOST_UNFIT_NODES = 3


@dataclass(frozen=True, slots=True)
class WorkerSpec:
    python: str
    slot: Mapping[str, Any]  # the fields of a request
    run: Mapping[str, Any]  # and of its command
    idle_timeout: float
    yield_after: float
    exit_seconds: float  # how long a worker that is let go has, before its grant is taken away


class Scaler:
    """`listen` passes the driver's events to `run`, whose thread does all the rest."""

    def __init__(self, pool: Pool, client: Client, driver: Driver, spec: WorkerSpec) -> None:
        self._pool = pool
        self._client = client
        self._driver = driver
        self._spec = spec
        self._events: deque[Event] = deque()
        self._waiting: dict[Request, None] = {}  # with no command yet, oldest first
        self._workers: dict[Request, Worker] = {}
        self._unfit: set[str] = set()  # nodes where a worker could not start
        self._has_worked = False
        self._needy_since: float | None = None
        self._reviewed_at = time.monotonic()

    def listen(self) -> None:
        while event := self._driver.poll():
            self._events.append(event)
            self._pool.for_scaler.wake()

    def run(self) -> None:
        """Until the pool is broken, or closed and done."""
        pool = self._pool
        while True:
            if pool.failure or (pool.closing and not pool.unfinished and not self._dismiss_all()):
                return
            self._resize()
            if self._events:
                self._take(self._events.popleft())
                continue
            self._release_idle()
            with suppress(Unavailable):
                self._review()
                self._explain_wait()
            pool.for_scaler.wait(_LOOK_SECONDS if self._workers or self._waiting else None)

    def _resize(self) -> None:
        pool, held = self._pool, len(self._workers)
        staying = sum(worker.dismissed_at is None for worker in self._workers.values())
        wanted = min(pool.unfinished - staying, pool.max_workers - held, max(held, _FEWEST_WAITING))
        if surplus := list(self._waiting)[max(wanted, 0) :]:
            for request in surplus:
                del self._waiting[request]
            self._driver.release(*surplus)
        while len(self._waiting) < wanted:
            self._ask()

    def _ask(self) -> None:
        slot = self._spec.slot
        exclude = [*slot.get("exclude", ()), *self._unfit]
        self._waiting[self._driver.request(type=STAGE, **{**slot, "exclude": exclude})] = None

    def _take(self, event: Event) -> None:
        request = event.request
        if event.command:
            self._note_end(request, event.command)
        elif request in self._workers:
            self._pool.retire(self._workers[request])
        elif request in self._waiting:
            del self._waiting[request]
            if event.kind == "granted":
                self._start(request)

    def _start(self, request: Request) -> None:
        worker, spec = self._pool.add(request.id), self._spec
        command = launch.command(spec.python, request.id)
        if request.node not in self._unfit and self._driver.run(request, command, **spec.run):
            self._workers[request] = worker
        else:
            self._pool.remove(worker, "preempted", "")
            self._driver.release(request)

    def _note_end(self, request: Request, command: Command) -> None:
        worker, attempt = self._workers.pop(request), command.wait()
        place = f"task {attempt['task']} of job {attempt['job']} on {attempt['node']}"
        code = {"preempted": "preempted", "failed": "crashed"}.get(attempt["state"], "node_lost")
        signal, status = attempt["signal"], attempt["exit_code"]
        end = f"it was killed by signal {signal}" if signal else f"it exited with code {status}"
        how = attempt["message"] or end
        causes = {"preempted": "was preempted", "crashed": f"failed: {how}"}
        cause = causes.get(code, "was lost with its node")
        self._pool.remove(worker, code, f"the call's worker, {place}, {cause}")
        self._has_worked |= worker.ready_at is not None
        if worker.init_error or (attempt["state"] == "failed" and worker.ready_at is None):
            self._note_unfit(attempt["node"], self._start_failure(worker, command, how))
        # The next request goes first, so that it competes for the slot that this one frees.
        self._resize()
        self._driver.flush()
        self._driver.release(request)

    def _start_failure(self, worker: Worker, command: Command, how: str) -> FairgrantError:
        cause = pickling.load_outcome(worker.init_error)[1] if worker.init_error else None
        if cause:
            how = f"its initializer failed: {type(cause).__name__}: {cause}"
        elif lines := command.logs(stream="stderr").decode(errors="replace").strip().splitlines():
            how = lines[-1]
            if how.startswith("ModuleNotFoundError"):
                how += f"; install Fairgrant for {self._spec.python}, or name another with python="
        error = FairgrantError(f"a worker cannot start on {command.request.node}: {how}", "cannot_start")
        error.__cause__ = cause
        return error

    def _note_unfit(self, node: str, error: FairgrantError) -> None:
        """Try other nodes, unless there are none or the fault seems to be the program's."""
        is_news = node not in self._unfit
        self._unfit.add(node)
        self._has_worked |= any(worker.ready_at for worker in self._workers.values())
        if not self._other_nodes() or (len(self._unfit) >= _MOST_UNFIT_NODES and not self._has_worked):
            raise error
        if is_news:
            logger.warning("Job %d avoids %s from now on, since %s", self._driver.job.id, node, error)

    def _other_nodes(self) -> bool:
        labels = {key: str(value) for key, value in self._spec.slot.get("require", {}).items()}
        return any(
            node["state"] == "ready"
            and node["name"] not in (*self._unfit, *self._spec.slot.get("exclude", ()))
            and labels.items() <= node["labels"].items()
            and all(node["capacity"].get(name, 0) >= amount for name, amount in self._slot_size().items())
            for node in self._client.nodes()
        )

    def _release_idle(self) -> None:
        now = time.monotonic()
        for worker, since in self._pool.idle_since().items():
            if now - since >= self._spec.idle_timeout:
                self._pool.retire(worker, only_if_idle=True)
        if late := [request for request, worker in self._workers.items() if self._is_late(worker)]:
            self._driver.release(*late)

    def _is_late(self, worker: Worker) -> bool:
        return time.monotonic() > (worker.dismissed_at or math.inf) + self._spec.exit_seconds

    def _dismiss_all(self) -> bool:
        """Let workers exit by themselves, and say whether any is worth waiting for."""
        for worker in self._workers.values():
            self._pool.retire(worker)
        return any(worker.ready_at and not self._is_late(worker) for worker in self._workers.values())

    def _review(self) -> None:
        """Give busy workers' grants back to the scheduler if others wait, or if their nodes are draining."""
        now, period = time.monotonic(), self._spec.yield_after
        if now - self._reviewed_at < min(period / 4, _NOTICE_SECONDS) or not self._workers:
            return
        self._reviewed_at = now
        draining = {node["name"] for node in self._client.nodes() if node["state"] == "draining"}
        due = [worker for worker in self._workers.values() if _yields_at(worker, period) <= now]
        if due and not self._others_wait():
            due = []
        for worker in due + [it for request, it in self._workers.items() if request.node in draining]:
            self._pool.retire(worker)

    def _others_wait(self) -> bool:
        root, ours = self._client.queue("root"), self._slot_size()
        return any(
            root["demand"].get(name, 0) - root["used"].get(name, 0) - len(self._waiting) * amount > 1e-4
            for name, amount in ours.items()
            if amount
        )

    def _slot_size(self) -> Amounts:
        """As the server read it."""
        job = self._driver.job
        return (job.info["stages"] or job.refresh().info["stages"])[0]["resources"]

    def _explain_wait(self) -> None:
        """Say once why calls have had no worker for a while."""
        now, job = time.monotonic(), self._driver.job
        if self._workers or not self._waiting:
            self._needy_since = None
        elif self._needy_since is None:
            self._needy_since = now
        elif now - self._needy_since > _NOTICE_SECONDS:
            self._needy_since = math.inf
            reasons = " ".join(dict.fromkeys(reason["message"] for reason in job.why()["reasons"]))
            logger.warning("Job %d is waiting for a worker. %s", job.id, reasons)


def _yields_at(worker: Worker, period: float) -> float:
    if worker.ready_at is None or worker.is_retiring:
        return math.inf
    return worker.ready_at + max(period, _YIELD_PAYBACK * (worker.ready_at - worker.started_at))
