"""Which worker has which call. It does no I/O; the dispatcher and the scaler threads act on it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, Literal

from fairgrant.api.features.relay import PART_BYTES, Message
from fairgrant.client.errors import WorkerLost
from fairgrant.client.executor import wire
from fairgrant.client.executor.pickling import Arguments

BATCH_CALLS = 2000
MOST_LOSSES = 3
_BATCH_SECONDS = wire.SLICE_SECONDS * 2 / 3
_BATCH_GROWTH = 8
# A lent call whose worker is silent for this long counts as started.
_SETTLE_SECONDS = 2.0

Work = tuple[Callable[..., Any], Arguments]
Outcome = bytes | BaseException


class Call(Future[Any]):
    """A call that is *lent* is in a batch, and only its worker knows whether it has started.

    `cancel` and `running` wait to hear, which takes at most a slice. The pool's lock guards `_where`.
    """

    _where: Literal["queued", "lent", "started", "withdrawn", "cancelled"] = "queued"
    _is_unwanted = False
    _settle_by = 0.0
    _losses = 0

    def __init__(self, pool: "Pool", work: Work) -> None:
        super().__init__()
        self._pool = pool
        self._work: Work | None = work

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else "finished" if self.done() else "pending"
        return f"<Future {'running' if state == 'pending' and self._where == 'started' else state}>"

    def cancel(self) -> bool:
        if self._pool.withdraw(self):
            super().cancel()
            self.set_running_or_notify_cancel()
        # Another thread may have withdrawn it and not yet said so.
        return self._where == "cancelled" and super().cancel()

    def running(self) -> bool:
        return self._pool.has_started(self) and not self.done()


class Wakeup:
    """Wakes one thread. Unlike an Event, it may be woken from a finalizer that interrupts its own `wait`."""

    def __init__(self) -> None:
        self._wakeups: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        if self._wakeups.empty():
            self._wakeups.put(None)

    def wait(self, timeout: float | None = None) -> None:
        with suppress(Empty):
            self._wakeups.get(timeout=timeout)


@dataclass(eq=False, slots=True)
class Worker:
    id: int
    calls: list[Call] = field(default_factory=list)  # in the order in which it runs them
    unanswered: deque[Message] = field(default_factory=deque)  # the parts of its order, next first
    numbered: int = 0
    heard: int = 0
    reassembler: wire.Reassembler = field(default_factory=wire.Reassembler)
    started_at: float = field(default_factory=time.monotonic)
    ready_at: float | None = None
    dismissed_at: float | None = None
    is_retiring: bool = False
    init_error: bytes | None = None  # how its initializer failed


class Pool:
    def __init__(self, max_workers: int, rerun: bool, setup: bytes) -> None:
        self.max_workers = max_workers
        self.unfinished = 0
        self.pickled_bytes = 0  # of the arguments of unfinished calls
        self.closing = False
        self.failure: BaseException | None = None
        self.for_dispatcher = Wakeup()
        self.for_scaler = Wakeup()
        self.finished: SimpleQueue[Iterable[tuple[Call, Outcome]] | None] = SimpleQueue()
        self._rerun = rerun
        self._setup = setup
        # Reentrant, since a finalizer may shut the pool down from any thread at any point.
        self._lock = threading.RLock()
        self._settled = threading.Condition(self._lock)
        self._queue: deque[Call] = deque()
        self._workers: dict[int, Worker] = {}
        self._idle: dict[Worker, float] = {}  # since when, longest first
        self._ordered: set[Worker] = set()  # those with an unanswered order
        self._outbox: dict[int, Message] = {}
        self._batch_calls = 1

    # For the program's threads

    def submit(self, work: Work) -> Call:
        call = Call(self, work)
        with self._lock:
            if self.closing:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if self.failure:
                raise self._broken()
            self._queue.append(call)
            self.unfinished += 1
            if isinstance(work[1], bytes):
                self.pickled_bytes += len(work[1])
            if self._idle:
                self.for_dispatcher.wake()
            if len(self._workers) < self.unfinished <= self.max_workers:
                self.for_scaler.wake()
        return call

    def withdraw(self, call: Call) -> bool:
        """See that a call never runs, if there is still time. True for just one of those who succeed."""
        with self._lock:
            self._mark_unwanted(call)
            self._settle(call)
            is_first = call._where == "withdrawn"
            if is_first:
                call._where = "cancelled"
            return is_first

    def has_started(self, call: Call) -> bool:
        with self._lock:
            self._settle(call)
            return call._where == "started"

    def close(self, cancel_calls: bool = False) -> None:
        with self._lock:
            self.closing = True
            calls = self._all_calls() if cancel_calls else []
            for call in calls:
                self._mark_unwanted(call)
        self.for_scaler.wake()
        for call in calls:
            call.cancel()

    def fail(self, cause: BaseException) -> None:
        """Break the pool, and with it every call that has no outcome yet."""
        with self._lock:
            if self.failure:
                return
            self.failure = cause
            calls = [call for call in self._all_calls() if call._where not in ("withdrawn", "cancelled")]
            self._finish(calls, [self._broken() for _ in calls])
            self._queue.clear()
            self._workers.clear()
            self._idle.clear()
        self.for_scaler.wake()

    # For the dispatcher

    def lend(self) -> tuple[Worker, list[Call]] | None:
        """The next batch. It goes to the worker that was busy last, so that those not needed stay idle."""
        with self._lock:
            if not self._idle or not self._queue:
                return None
            size = min(self._batch_calls, -(-len(self._queue) // len(self._workers)))
            calls, settle_by = list[Call](), time.monotonic() + _SETTLE_SECONDS
            while self._queue and len(calls) < size:
                call = self._queue.popleft()
                if call._where == "queued":
                    call._where, call._settle_by = "lent", settle_by
                    calls.append(call)
                elif call._where == "started":
                    # One that is run again goes alone, in case it is what kills workers.
                    (self._queue.appendleft if calls else calls.append)(call)
                    break
            if not calls:
                return None
            worker = self._idle.popitem()[0]
            worker.calls = calls
            return worker, calls

    def dispatch(
        self, worker: Worker, lent: list[Call], size: int, parts: list[bytes], refused: dict[Call, Outcome]
    ) -> None:
        """Order the first `size` lent calls that could be pickled, and take back the rest."""
        with self._lock:
            if worker.id not in self._workers or worker.calls is not lent:
                return  # It left while they were being pickled.
            self._finish(list(refused), list(refused.values()))
            calls = [call for call in lent if call not in refused]
            worker.calls = calls[:size]
            self._put_back(calls[size:])
            if size:
                calls[0]._where = "started"
                self._order(worker, parts)
            else:
                self._make_idle(worker)
            self._settled.notify_all()

    def next_message(self) -> Message | None:
        with self._lock:
            return self._outbox.popitem()[1] if self._outbox else None

    def unanswered_bytes(self) -> int:
        with self._lock:
            return sum(len(each.unanswered) - 1 for each in self._ordered) * PART_BYTES

    def send_again(self) -> None:
        with self._lock:
            self._outbox.update((worker.id, worker.unanswered[0]) for worker in self._ordered)
        self.for_dispatcher.wake()

    def take_message(self, message: Message) -> None:
        worker = self._workers.get(message.worker)
        if worker is None or message.number <= worker.heard:
            return
        worker.heard = message.number
        if fields := worker.reassembler.add(message.data):
            with self._lock:
                if worker.id in self._workers:
                    self._take_report(worker, wire.Report(*fields))

    # For the scaler

    def add(self, id: int) -> Worker:
        with self._lock:
            worker = self._workers[id] = Worker(id)
            return worker

    def idle_since(self) -> dict[Worker, float]:
        with self._lock:
            return dict(self._idle)

    def retire(self, worker: Worker, only_if_idle: bool = False) -> None:
        """Have a worker exit once it has no call."""
        with self._lock:
            if worker in self._idle or not only_if_idle:
                worker.is_retiring = True
            if self._idle.pop(worker, None):
                self._make_idle(worker)

    def remove(self, worker: Worker, code: str, detail: str) -> None:
        """Forget a worker whose command has ended, and decide what becomes of its calls."""
        with self._lock:
            if self._workers.pop(worker.id, None) is None:
                return
            self._idle.pop(worker, None)
            again, lost = list[Call](), list[Call]()
            # The first call is marked when the batch is sent.
            may_have_run = bool(worker.calls) and worker.calls[0]._where == "started"
            is_culprit = code == "crashed" and len(worker.calls) == 1
            for call in worker.calls:
                if may_have_run:
                    call._where = "started"
                    call._losses += code != "preempted"
                is_spent = is_culprit or not self._rerun or call._losses >= MOST_LOSSES
                (lost if may_have_run and is_spent else again).append(call)
            worker.calls = []
            self._put_back(again)
            self._finish(lost, [WorkerLost(detail, code) for _ in lost])
            if worker in self._ordered:
                self._ordered.remove(worker)
                self._outbox[worker.id] = Message(worker.id, 0, b"")
                self.for_dispatcher.wake()

    # With the lock held

    def _take_report(self, worker: Worker, report: wire.Report) -> None:
        if worker.unanswered and report.seen >= worker.unanswered[0].number:
            worker.unanswered.popleft()
            self._outbox.pop(worker.id, None)
            if worker.unanswered:
                self._outbox[worker.id] = worker.unanswered[0]
            else:
                self._ordered.remove(worker)
            self.for_dispatcher.wake()
        if report.state == "new":
            self._order(worker, wire.cut(wire.Order("setup", 1, self._setup)))
        elif report.state == "unfit":
            worker.init_error = report.outcomes[0]
        elif report.state != "reading":
            self._account_for_calls(worker, report)
        if report.state == "leaving":
            worker.is_retiring = True
            self._idle.pop(worker, None)
        elif report.state == "ready":
            worker.ready_at = worker.ready_at or time.monotonic()
            self._make_idle(worker)

    def _account_for_calls(self, worker: Worker, report: wire.Report) -> None:
        calls, done = worker.calls, len(report.outcomes)
        if report.seconds_each:
            worth = int(_BATCH_SECONDS / report.seconds_each)
            self._batch_calls = max(1, min(worth, self._batch_calls * _BATCH_GROWTH, BATCH_CALLS))
        elif calls:
            self._batch_calls = max(1, done // 2)
        worker.calls = calls[done : done + report.kept]
        for call in worker.calls:
            call._where = "started"
        self._put_back(calls[done + report.kept :])
        self._finish(calls[:done], report.outcomes)

    def _make_idle(self, worker: Worker) -> None:
        if worker.is_retiring:
            worker.dismissed_at = time.monotonic()
            self._order(worker, wire.cut(wire.Order("quit")))
            self.for_scaler.wake()
        else:
            self._idle[worker] = time.monotonic()
            if self._queue:
                self.for_dispatcher.wake()

    def _order(self, worker: Worker, parts: list[bytes]) -> None:
        for part in parts:
            worker.numbered += 1
            worker.unanswered.append(Message(worker.id, worker.numbered, part))
        self._ordered.add(worker)
        self._outbox[worker.id] = worker.unanswered[0]
        self.for_dispatcher.wake()

    def _put_back(self, calls: list[Call]) -> None:
        for call in reversed(calls):
            if call._where == "lent":
                call._where = "queued"
            self._queue.appendleft(call)
            if call._is_unwanted:
                self._mark_unwanted(call)
        if calls:
            self.for_dispatcher.wake()

    def _mark_unwanted(self, call: Call) -> None:
        """Withdraw a call that is in the queue, or else as soon as it comes back unstarted."""
        call._is_unwanted = True
        if call._where == "queued":
            self._count_finished([call], "withdrawn")

    def _finish(self, calls: list[Call], outcomes: Sequence[Outcome]) -> None:
        if calls:
            self.finished.put(zip(calls, outcomes, strict=True))
            self._count_finished(calls, "started")
        self._settled.notify_all()

    def _count_finished(self, calls: list[Call], where: Literal["started", "withdrawn"]) -> None:
        for call in calls:
            if call._work and isinstance(call._work[1], bytes):
                self.pickled_bytes -= len(call._work[1])
            call._where, call._work = where, None
        self.unfinished -= len(calls)
        # The scaler thread looks by itself now and then, which is soon enough to withdraw requests.
        if self.closing and not self.unfinished:
            self.for_scaler.wake()

    def _settle(self, call: Call) -> None:
        if not self._settled.wait_for(lambda: call._where != "lent", call._settle_by - time.monotonic()):
            call._where = "started"

    def _all_calls(self) -> list[Call]:
        return [*(call for worker in self._workers.values() for call in worker.calls), *self._queue]

    def _broken(self) -> BrokenExecutor:
        error = BrokenExecutor(str(self.failure))
        error.__cause__ = self.failure and self.failure.__cause__
        return error
