"""Mailboxes between an Executor and its workers, which may have no other way to reach each other.

They live in memory, apart from the core and SQL. Both ends keep a message until it has been answered, so a
restart loses nothing.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from fairgrant.api.features import relay
from fairgrant.api.features.relay import Message
from fairgrant.api.limits import MIB
from fairgrant.core.model import Cluster
from fairgrant.server.loop import Loop
from fairgrant.server.problems import Problem, unavailable
from fairgrant.server.signals import Listener, Signals, after

# For each direction, so that neither can block the other.
JOB_BYTES = 64 * MIB
SERVER_BYTES = 256 * MIB
_BOOKKEEPING_BYTES = 256


@dataclass(slots=True)
class Usage:
    bytes: int = 0


class Mailbox:
    """One direction of one job: the latest message for each worker, oldest first."""

    def __init__(self, signals: Signals, overall: Usage) -> None:
        self.messages: dict[int, tuple[int, Message]] = {}  # each with its place in the order of arrival
        self.arrivals = 0
        self._signals = signals
        self._overall = overall
        self._bytes = 0

    @asynccontextmanager
    async def room_for(self, size: int) -> AsyncIterator[None]:
        """Wait for room before a body is read, so that uploads in progress are bounded too."""
        until = after(relay.HOLD_SECONDS)
        with self._signals.listen("relay room") as listener:
            # An empty mailbox always has room, so stalled jobs cannot stop the others.
            while self._bytes and (
                self._bytes + size > JOB_BYTES or self._overall.bytes + size > SERVER_BYTES
            ):
                if not await listener.wait(until):
                    raise unavailable("the relay is full")
        self._charge(size)
        try:
            yield
        finally:
            self._charge(-size)

    def put(self, message: Message) -> None:
        self.drop(message.worker, through=message.number - 1)
        if message.worker not in self.messages:
            self.arrivals += 1
            self.messages[message.worker] = self.arrivals, message
            self._charge(len(message.data) + _BOOKKEEPING_BYTES)

    def get(self, worker: int) -> Message | None:
        return self.messages[worker][1] if worker in self.messages else None

    def drop(self, worker: int, through: float = float("inf")) -> None:
        message = self.get(worker)
        if message and message.number <= through:
            del self.messages[worker]
            self._charge(-len(message.data) - _BOOKKEEPING_BYTES)

    def _charge(self, size: int) -> None:
        self._bytes += size
        self._overall.bytes += size
        if size < 0:
            self._signals.send("relay room")


class Relay:
    def __init__(self, owner: str, signals: Signals, down: Usage, up: Usage) -> None:
        self.owner = owner
        self.is_open = True
        self._id = secrets.token_hex(8)
        self._signals = signals
        self._listeners: set[Listener] = set()
        self.to_workers = Mailbox(signals, down)
        self.to_client = Mailbox(signals, up)

    def send(self, messages: list[Message]) -> None:
        """From the client. An empty message withdraws whatever waits for that worker."""
        for message in messages if self.is_open else ():
            if message.data:
                self.to_workers.put(message)
                self._signals.send(self, message.worker)
            else:
                self.to_workers.drop(message.worker)

    def report(self, message: Message) -> None:
        if self.is_open:
            self.to_client.put(message)
            self._signals.send(self)

    async def receive(self, cursor: str, until: float) -> tuple[list[Message], str]:
        """What has come for the client since the cursor, which acknowledges all before it."""
        box, (name, _, number) = self.to_client, cursor.partition("-")
        through = int(number) if name == self._id else 0
        for worker in [worker for worker, (place, _) in box.messages.items() if place <= through]:
            box.drop(worker)
            self._signals.send(self, worker, "taken")
        with self._listen() as listener:
            # A client that knew another relay must hear of this one at once, to send its messages again.
            while name == self._id and self.is_open and not box.messages and await listener.wait(until):
                pass
        found, size = list[Message](), 0
        for place, message in box.messages.values():
            if size >= relay.PART_BYTES or len(found) == relay.BODY_MESSAGES:
                break
            found.append(message)
            size, through = size + len(message.data), place
        return found, f"{self._id}-{through}"

    async def next_for(self, worker: int, seen: int, until: float) -> Message | None:
        with self._listen(worker) as listener:
            while True:
                self.to_workers.drop(worker, through=seen)
                if (message := self.to_workers.get(worker)) or not await listener.wait(until):
                    return message
                if not self.is_open:
                    return None

    async def until_taken(self, worker: int, until: float) -> None:
        with self._listen(worker, "taken") as listener:
            while worker in self.to_client.messages and await listener.wait(until):
                pass

    def close(self) -> None:
        self.is_open = False
        for box in (self.to_workers, self.to_client):
            for worker in list(box.messages):
                box.drop(worker)
        for listener in self._listeners:
            listener.event.set()

    @contextmanager
    def _listen(self, *key: Hashable) -> Iterator[Listener]:
        with self._signals.listen(self, *key) as listener:
            self._listeners.add(listener)
            try:
                yield listener
            finally:
                self._listeners.remove(listener)


class Relays:
    """A relay is made on first use, and lasts while its job is an open driver's."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._signals = loop.signals
        self._by_job: dict[int, Relay] = {}
        self._watchers: set[asyncio.Task[None]] = set()
        self._down, self._up = Usage(), Usage()

    async def of(self, job_id: int) -> Relay:
        if self._loop.trouble or self._signals.closing:
            # Both ends must move on to whichever server is scheduling.
            raise unavailable(self._loop.trouble or "the server is shutting down")
        if job_id not in self._by_job:
            owner = await self._owner(job_id)
            if owner is None:
                raise ended(job_id)
            if job_id not in self._by_job:
                self._by_job[job_id] = Relay(owner, self._signals, self._down, self._up)
                watcher = asyncio.create_task(self._close_with_job(job_id))
                self._watchers.add(watcher)
                watcher.add_done_callback(self._watchers.discard)
        return self._by_job[job_id]

    async def _owner(self, job_id: int) -> str | None:
        def look(cluster: Cluster) -> str | None:
            job = cluster.jobs.get(job_id)
            return job.owner if job and job.driver and not job.cancelling else None

        return await self._loop.inspect(look)

    async def _close_with_job(self, job_id: int) -> None:
        with self._signals.listen("job", job_id) as listener:
            try:
                while not self._signals.closing and await self._owner(job_id):
                    await listener.wait(after(relay.HOLD_SECONDS))
            except Problem:
                pass  # The database is out. Both ends start afresh, as after a restart.
        self._by_job.pop(job_id).close()


def ended(job_id: int) -> Problem:
    detail = f"job {job_id} is not an open driver's: it was closed or cancelled, or missed its heartbeat"
    return Problem(409, "driver_ended", detail)
