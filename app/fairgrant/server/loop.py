"""The scheduling loop: apply a batch of events, schedule, commit once, and only then answer.

It alone changes the core. It runs on the event loop and commits on a thread, so while a commit is in flight
the core holds changes that may never land, and nobody else looks at it.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection

from fairgrant.core import engine
from fairgrant.core.commands import Command
from fairgrant.core.model import Changes, Cluster, Refusal
from fairgrant.server.leadership import Leadership
from fairgrant.server.problems import Problem, unavailable
from fairgrant.server.signals import Signals
from fairgrant.store.commit import CommitHook, Writer
from fairgrant.store.database import Database
from fairgrant.store.errors import OUTAGES, Deposed, StoreError
from fairgrant.store.load import load
from fairgrant.store.rows import Additions

Made = TypeVar("Made")
Answer = TypeVar("Answer")

# Readers of the core wait for a batch to end, so it is kept to some tens of milliseconds.
BATCH_EVENTS = 256
BATCH_RESULTS = 750
INBOX_EVENTS = 20_000
BUSY_EVENTS = 150
STANDING_BY = str(Deposed())

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Batch:
    cluster: Cluster
    additions: Additions = field(default_factory=Additions)
    fetched: Any = None  # for the event that is being applied
    changes: Changes = field(default_factory=Changes)  # once they are committed

    def apply(self, command: Command[Made]) -> Made:
        return engine.apply(self.cluster, command)


@dataclass(slots=True, eq=False)
class _Event(Generic[Made, Answer]):
    apply: Callable[[Batch], Made]
    finish: Callable[[Batch, Made], Answer]
    fetch: Callable[[Connection], Any] | None
    future: "asyncio.Future[Answer]"
    results: int = 0
    alone: bool = False  # it was in a batch that failed, and may be the cause
    fetched: Any = None
    made: Any = None
    refusal: Problem | None = None

    def fail(self, problem: Problem) -> None:
        if not self.future.done():
            self.future.set_exception(problem)


class Loop:
    def __init__(self, database: Database, signals: Signals) -> None:
        self._database = database
        self.signals = signals
        self._thread = ThreadPoolExecutor(1, "commit")
        self._inbox: deque[_Event[Any, Any]] = deque()
        self._taken: list[_Event[Any, Any]] = []
        self._readers: list[asyncio.Future[None]] = []
        self._wake = asyncio.Event()
        self._busy = False
        self._stopping = False
        self._pace, self._paced_at = 0.0, 0.0
        self._clock_offset = time.time() - time.monotonic()
        self._leadership = Leadership(database)
        self._trouble: str | None = "the server is starting"
        self._writer = Writer(database.writer(), Cluster(), database.cluster_id, epoch=0)
        self.cluster_id = database.cluster_id
        self.is_shared = database.lease is not None
        # Each rereads what is kept in memory beside the core. They run on a thread, as part of every load.
        self.on_load: list[Callable[[], object]] = []
        # Each hands the core something that is kept beside it, before every batch.
        self.preparers: list[Callable[[Cluster], None]] = []
        # Each writes to its own tables, in the transaction that stores a batch.
        self.on_commit: list[CommitHook] = []
        # Each sees every batch once it is committed, and before anyone is answered.
        self.observers: list[Callable[[Batch], None]] = []

    def start(self) -> None:
        """Load the state, or else become a standby. It blocks, and raises what would keep it from serving."""
        try:
            self._writer, self._trouble = self._load(), None
        except Deposed:
            self._give_up(STANDING_BY)

    @property
    def trouble(self) -> str | None:
        """Why this server is not scheduling, or None while it is."""
        if self._trouble is None and self._leadership.has_lapsed:
            return "the server's lease has run out, so another may have taken over"
        return self._trouble

    @property
    def is_busy(self) -> bool:
        return self._recent_events() + len(self._inbox) > BUSY_EVENTS

    def _recent_events(self) -> float:
        """Roughly, those of the last second."""
        return self._pace * math.exp(self._paced_at - self.now())

    @property
    def epoch(self) -> int:
        return self._writer.epoch

    def now(self) -> float:
        """The wall clock as it was set at start, so that a later jump upsets no deadline."""
        return self._clock_offset + time.monotonic()

    async def change(self, apply: Callable[[Batch], Made]) -> Made:
        """`change_and_read`, when the answer is what `apply` returns."""
        return await self.change_and_read(apply, lambda _, made: made)

    async def write(self, *writes: Callable[[Connection], object]) -> None:
        """Commit with the next batch, which only the server that schedules can."""
        await self.change(lambda batch: batch.additions.writes.extend(writes))

    async def change_and_read(
        self,
        apply: Callable[[Batch], Made],
        finish: Callable[[Batch, Made], Answer],
        fetch: Callable[[Connection], Any] | None = None,
        results: int = 0,
    ) -> Answer:
        """Run `apply` in the next batch, and `finish` once that is committed.

        `apply` may refuse, but only before it has changed anything. `fetch` reads SQL just before the batch,
        and `apply` finds what it read in `batch.fetched`. `results` is how many attempts it may end.
        """
        if self.trouble or len(self._inbox) >= INBOX_EVENTS:
            raise unavailable(self.trouble or "the server is overloaded")
        future = asyncio.get_running_loop().create_future()
        event: _Event[Made, Answer] = _Event(apply, finish, fetch, future, results)
        self._inbox.append(event)
        self._wake.set()
        return await event.future

    async def inspect(self, look: Callable[[Cluster], Answer]) -> Answer:
        """Look at the core as last committed. `look` must keep nothing that can change."""
        while self._busy and not self.trouble:
            reader = asyncio.get_running_loop().create_future()
            self._readers.append(reader)
            await reader
        if self.trouble:
            raise unavailable(self.trouble)
        engine.set_time(self._writer.cluster, self.now())
        try:
            return look(self._writer.cluster)
        except (Refusal, Problem) as error:
            if self.is_shared:
                # A refusal is taken as final, so it must not come from a server that has just been deposed.
                await self.write()
            raise (Problem.of(error) if isinstance(error, Refusal) else error) from None

    async def run(self) -> None:
        renewals = asyncio.create_task(self._leadership.keep(self._lose_lease))
        while not self._stopping:
            if not self._trouble:
                await self._step(self._take())
            if self._trouble:
                await self._reload()
            self._busy = False
            self._wake_readers()
            if self._inbox:
                # Let readers in before the core is busy again.
                await asyncio.sleep(0)
                continue
            deadline = self._writer.cluster.next_deadline
            self._wake.clear()
            timer = None
            if deadline is not None:
                delay = max(deadline - self.now(), 0) + 0.001
                timer = asyncio.get_running_loop().call_later(delay, self._wake.set)
            if not self._stopping:
                await self._wake.wait()
            if timer:
                timer.cancel()
        renewals.cancel()
        self._give_up("the server is shutting down")
        self._leadership.close()
        self._thread.shutdown()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def _take(self) -> list[_Event[Any, Any]]:
        events: list[_Event[Any, Any]] = []
        results = 0
        while self._inbox and len(events) < BATCH_EVENTS and results < BATCH_RESULTS:
            if events and (events[0].alone or self._inbox[0].alone):
                break
            events.append(self._inbox.popleft())
            results += events[-1].results
        # What an event fetched is true only until others have been applied.
        return sorted(events, key=lambda event: event.fetch is None)

    async def _step(self, events: list[_Event[Any, Any]]) -> None:
        self._taken = events
        self._pace, self._paced_at = self._recent_events() + len(events), self.now()
        try:
            batch = await self._commit(events)
        except OUTAGES as error:
            self._give_up(self._database.describe(error))
        except Exception:
            log.exception("a batch of %d events failed; reloading", len(events))
            self._isolate(events)
            await self._reload(pause=0 if events else 1)
        else:
            self._answer(batch, events)
        self._taken = []

    async def _commit(self, events: list[_Event[Any, Any]]) -> Batch:
        if events and events[0].fetch:
            await self._in_thread(self._fetch, events)
        self._busy = True
        batch = Batch(self._writer.cluster)
        engine.set_time(batch.cluster, self.now())
        for prepare in self.preparers:
            prepare(batch.cluster)
        for event in events:
            batch.fetched, event.refusal = event.fetched, None
            try:
                event.made = event.apply(batch)
            except Refusal as refusal:
                event.refusal = Problem.of(refusal)
            except Problem as problem:
                event.refusal = problem
        batch.changes = engine.schedule(batch.cluster)
        if batch.changes or batch.additions.writes:
            await self._in_thread(self._writer.commit, batch.changes, batch.additions, self.on_commit)
        elif events and self.is_shared:
            # A deposed server would call the new one's turns stale, and acknowledge results it cannot keep.
            await self._in_thread(self._writer.confirm)
        return batch

    def _fetch(self, events: list[_Event[Any, Any]]) -> None:
        with self._writer.connection.begin():
            for event in events:
                if event.fetch:
                    event.fetched = event.fetch(self._writer.connection)

    def _answer(self, batch: Batch, events: list[_Event[Any, Any]]) -> None:
        for observe in self.observers:
            try:
                observe(batch)
            except Exception:
                # The batch has landed, so it must be answered, and the loop must go on.
                log.exception("an observer of a batch failed")
        answers = {}
        for event in events:
            if event.refusal:
                event.fail(event.refusal)
            elif not event.future.done():
                try:
                    answers[event] = event.finish(batch, event.made)
                except Exception as error:
                    event.future.set_exception(error)
        # Held requests go first: the next step of a task waits for them, and not for an acknowledgement.
        for name in batch.changes.ordered:
            self.signals.send("orders", name)
        for job in batch.changes.jobs:
            self.signals.send("job", job.id)
            if job.ending:
                self.signals.send("ended", job.id)
        if batch.changes:
            self.signals.send("commit")
        for event, answer in answers.items():
            event.future.set_result(answer)

    def _isolate(self, events: list[_Event[Any, Any]]) -> None:
        """Refuse the event that broke a batch, or else replay the batch singly to find it."""
        if len(events) == 1:
            events[0].fail(
                Problem(500, "internal", "this could not be applied; the server's log has the cause")
            )
            return
        for event in reversed(events):
            if not event.future.done():
                event.alone = True
                self._inbox.appendleft(event)

    def _give_up(self, cause: str) -> None:
        if cause != self._trouble and not self._stopping:
            log.log(logging.WARNING if cause == STANDING_BY else logging.ERROR, "%s", cause)
        self._trouble = cause
        for event in (*self._taken, *self._inbox):
            event.fail(unavailable(cause))
        self._inbox.clear()
        self._wake_readers()
        # Held requests are let go, so that their senders look for the server that schedules.
        self.signals.send_all()

    def _lose_lease(self, error: Exception) -> None:
        self._give_up(self._database.describe(error))
        self._wake.set()

    async def _reload(self, pause: float = 0) -> None:
        self._busy = True
        while not self._stopping:
            if self._trouble:
                # So that a full disk is not met with a reload for every request, and a standby goes first.
                pause = 0.25 if self._trouble == STANDING_BY else 0.5
            await asyncio.sleep(pause)
            try:
                self._writer = await self._in_thread(self._load)
            except Exception as error:
                self._give_up(self._database.describe(error))
                continue
            if not self._leadership.is_running:
                continue
            if self._trouble:
                took_over = self._trouble == STANDING_BY
                log.warning("this server has taken over" if took_over else "the database answers again")
            self._trouble = None
            self.signals.send_all()
            # The reloaded state needs a round, and has lost the last one's timers.
            self._writer.cluster.at(0)
            return

    def _load(self) -> Writer:
        database = self._database
        self._leadership.begin()
        try:
            with suppress(*OUTAGES):
                database.drop_writer()
            database.engine.dispose()
            with database.writer().begin():
                is_current = database.has_current_format(database.writer())
            if (
                not is_current
                or (writer := load(database.writer(), self.now())).cluster_id != self.cluster_id
            ):
                raise StoreError(f"{database} has been replaced since this server started; restart it")
            for reread in self.on_load:
                reread()
        except Exception:
            self._leadership.end()
            raise
        return writer

    def _wake_readers(self) -> None:
        for reader in self._readers:
            if not reader.done():
                reader.set_result(None)
        self._readers.clear()

    async def _in_thread(self, work: Callable[..., Answer], *arguments: Any) -> Answer:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)
