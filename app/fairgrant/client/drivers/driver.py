"""Using the cluster as a resource manager. docs/guides/drivers.md is the guide."""

from __future__ import annotations

import math
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from fairgrant.api import limits
from fairgrant.client.drivers.requests import Request, RequestTracker
from fairgrant.client.errors import FairgrantError, Refused, Unavailable
from fairgrant.client.fields import placed, require_list
from fairgrant.client.job import Job
from fairgrant.client.transport import PREFIX, Transport

if TYPE_CHECKING:
    from fairgrant.api import views

_RETRY_SECONDS = 0.2
# Short, since a server that has frozen is noticed only once a poll is overdue.
_POLL_SECONDS = 10


class Command:
    """A command that was started under a grant. `attempt` is its result, once it has ended."""

    def __init__(self, driver: Driver, request: Request, index: int) -> None:
        self.request = request
        self.index = index
        self.attempt: views.AttemptInfo | None = None
        self._driver = driver

    def __repr__(self) -> str:
        return f"<Command {self.request.type} {self.index} on {self.request.node}>"

    def wait(self, timeout: float | None = None) -> views.AttemptInfo:
        """The result, however the command ended. Raises TimeoutError after `timeout` seconds."""
        driver = self._driver
        with driver._changed:
            if not driver._changed.wait_for(lambda: self.attempt or driver._failure, timeout):
                raise TimeoutError(f"the command is still running after {timeout:g} s")
            if self.attempt is None:
                assert driver._failure is not None
                raise driver._failure
            return self.attempt

    def logs(self, *, stream: views.Stream = "stdout") -> bytes:
        """What it has written so far."""
        driver, query = self._driver, {"stage": self.request.type, "task": self.index, "stream": stream}
        path = f"{PREFIX}/jobs/{driver.job.id}/logs"
        return driver._transport.send("GET", path, query=query, patience=driver._patience).content


@dataclass(frozen=True)
class Event:
    """`cause` says why a grant was revoked, and `command` which one has finished."""

    kind: Literal["granted", "revoked", "finished"]
    request: Request
    cause: str | None = None
    command: Command | None = None


class Driver:
    """A job whose requests this program makes. `Client.driver` opens one, and threads may share it."""

    def __init__(self, transport: Transport, job: Job, patience: float, cwd: str | None) -> None:
        self._cwd = cwd
        self.job = job
        self._transport = transport
        self._patience = patience
        self._path = f"/drivers/{job.id}"
        self._requests = RequestTracker()
        self._events: deque[Event] = deque()
        self._commands: dict[tuple[str, int], Command] = {}
        self._state: views.DriverState | None = None
        self._seen: int | None = None  # the last version that was taken in whole
        self._failure: Exception | None = None
        self._closed = False
        # Guards all of the above, and is never held during a call.
        self._changed = threading.Condition()
        # Held during a call, so that no release overtakes its request.
        self._sending = threading.Lock()
        self._watcher = threading.Thread(target=self._watch, name=f"fairgrant-driver-{job.id}", daemon=True)
        self._watcher.start()

    def __repr__(self) -> str:
        return f"<Driver of job {self.job.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
            return
        # The error on its way out matters more, and the heartbeat timeout ends the job anyway.
        with suppress(FairgrantError):
            self.close("failed" if issubclass(kind, Exception) else "cancelled", wait=False)

    def __iter__(self) -> Iterator[Event]:
        """Events, until no request is needed and no command runs."""
        while event := self._next(math.inf, until_idle=True):
            yield event

    @property
    def needed(self) -> frozenset[int]:
        """The ids of the requests that are still wanted."""
        with self._changed:
            return frozenset(self._requests.needed)

    @property
    def sent(self) -> frozenset[int]:
        """The ids of the requests that the server has."""
        with self._changed:
            return frozenset(self._requests.sent)

    @property
    def granted(self) -> frozenset[int]:
        """The ids of the requests that hold a slot."""
        with self._changed:
            return frozenset(self._requests.granted)

    @property
    def speculating(self) -> Counter[str]:
        """By type, the tasks that have a copy, granted or not."""
        with self._changed:
            return self._requests.speculating()

    @property
    def peak_grants(self) -> Counter[str]:
        """By type, the most grants held at once."""
        return Counter(self._state["peak_grants"] if self._state else {})

    def request(self, task: Hashable = None, *, type: str = "main", **fields: Any) -> Request:
        """Ask for one slot, at the next `poll` or `flush`. `task` is your own name for what it is for.

        `fields` are `resources`, `require`, `prefer`, `prefer_wait` and `exclude`, as for a job.
        """
        # They may be sent more than once, which would find a generator empty.
        kept = {key: list(it) if isinstance(it, Iterator) else it for key, it in fields.items()}
        with self._changed:
            self._changed.notify_all()
            return self._requests.add(task, type, {key: it for key, it in kept.items() if it is not None})

    def speculate(self, request: Request) -> Request:
        """Ask for one more slot for a granted request's task, on another node."""
        with self._changed:
            self._changed.notify_all()
            return self._requests.speculate(request)

    def hand_back(self, request: Request) -> Request:
        """Release a grant, ban its node for that task, and return the request that takes its place."""
        with self._changed:
            self._changed.notify_all()
            replacement = self._requests.hand_back(request)
        self._send(with_wanted=False)
        return replacement

    def release(self, *requests: Request) -> None:
        """Withdraw requests and return their grants, stopping what runs under them."""
        with self._changed:
            self._changed.notify_all()
            for request in requests:
                self._requests.release(request)
        self._send(with_wanted=False)

    def finish(self, task: Hashable) -> None:
        """Release every request of a task."""
        with self._changed:
            self._changed.notify_all()
            self._requests.finish(task)
        self._send(with_wanted=False)

    def flush(self) -> None:
        """Send the new requests now. One that the server refuses is dropped, and its refusal raised."""
        self._send(with_wanted=True)

    def poll(self, timeout: float | None = None) -> Event | None:
        """Send the new requests, then give the next event, or None after `timeout` seconds or `close`."""
        return self._next(math.inf if timeout is None else time.monotonic() + timeout, until_idle=False)

    def run(
        self, request: Request, command: Iterable[str | float | os.PathLike[str]], **fields: Any
    ) -> Command | None:
        """Start a command under a request's grant. `fields` are `env`, `cwd`, `time_limit` and `grace`.

        If the grant has just been revoked, nothing starts and this returns None; `poll` tells of it.
        """
        require_list(command)
        if request.node is None:
            raise Refused(f"request {request.id} has had no grant yet; poll until it has one", "no_grant")
        body = placed({**fields, "command": command, "key": os.urandom(16).hex()}, self._cwd)
        body = {name: value for name, value in body.items() if value is not None}
        before = self._state
        try:
            task: views.DriverTask = self._post(f"/requests/{request.id}/run", body)
        except Refused as refusal:
            if refusal.code == "no_grant":
                return None
            raise
        with self._changed:
            started = self._commands[task["stage"], task["task"]] = Command(self, request, task["task"])
            state = self._state
        # The watcher may already have seen all that there is to see of it.
        if state is not None and state is not before:
            self._collect(state, self._patience, only=started)
        return started

    def close(
        self, state: Literal["succeeded", "failed", "cancelled"] = "succeeded", *, wait: bool = True
    ) -> None:
        """Return every grant, stop what still runs and end the job. With `wait`, wait until it has ended."""
        with self._changed:
            if self._closed:
                return
            self._closed = True
            for request in list(self._requests.needed.values()):
                self._requests.release(request)
            self._requests.take_unwanted()
            self._changed.notify_all()
        patience = self._patience if wait and not self._failure else None
        try:
            self.job.info = self._transport.call(
                "POST", f"{self._path}/close", {"state": state}, patience=patience
            )
        except BaseException:
            self._fail(self._ended())  # Ends the heartbeat, and with it the job.
            raise
        if wait:
            self.job.wait()
            self._watcher.join()

    def _post(self, path: str, body: object) -> Any:
        return self._transport.call("POST", self._path + path, body, patience=self._patience)

    def _send(self, with_wanted: bool) -> None:
        with self._sending:
            with self._changed:
                unwanted = self._requests.take_unwanted()
                wanted = self._requests.take_wanted() if with_wanted else []
            size = limits.NAMES_IN_A_LIST
            try:
                while unwanted:
                    self._release(unwanted[:size])
                    del unwanted[:size]
                while wanted:
                    size = self._add(wanted, size)
            finally:
                with self._changed:
                    self._requests.put_back([body["id"] for body in wanted], unwanted)

    def _release(self, ids: list[int]) -> None:
        try:
            self._post("/requests", {"release": ids})
        except Refused as refusal:
            if refusal.code != "driver_ended":
                raise

    def _add(self, wanted: list[dict[str, Any]], size: int) -> int:
        """Send the first `size` and take them off the list, or else halve `size` to find the one at fault."""
        batch = wanted[:size]
        try:
            self._post("/requests", {"add": batch})
        except Refused as refusal:
            if refusal.code == "driver_ended":
                raise
            if len(batch) > 1:
                return len(batch) // 2
            with self._changed:
                if request := self._requests.needed.get(batch[0]["id"]):
                    self._requests.release(request)
            raise
        del wanted[:size]
        return size

    def _next(self, deadline: float, until_idle: bool) -> Event | None:
        while True:
            if not self._closed and not self._failure:
                self.flush()
            with self._changed:
                while self._events:
                    event = self._events.popleft()
                    if event.kind != "granted" or event.request.id in self._requests.granted:
                        return event
                if self._closed:
                    return None
                if self._failure:
                    raise self._failure
                left = deadline - time.monotonic()
                if left <= 0 or (until_idle and not self._requests.needed and not self._commands):
                    return None
                if not self._requests.has_news:
                    self._changed.wait(min(left, threading.TIMEOUT_MAX))

    def _watch(self) -> None:
        """Keep a poll open, which is also the heartbeat."""
        heard_at = time.monotonic()
        while not self._failure:
            try:
                if not self._poll_state():
                    raise self._ended()
                heard_at = time.monotonic()
            except Unavailable as error:
                # The transport's own pauses grow too long for a short heartbeat timeout.
                if time.monotonic() - heard_at > self._patience:
                    self._fail(error)
                time.sleep(_RETRY_SECONDS)
            except Exception as error:
                self._fail(error)

    def _poll_state(self) -> bool:
        """Take in the server's next word, and say whether more is to come."""
        query = {"version": self._seen, "wait": _POLL_SECONDS}
        state: views.DriverState = self._transport.call("GET", self._path, query=query, patience=0)
        with self._changed:
            self._state = state
        # Results come first, so that work that beat a revocation is not done again.
        self._collect(state, patience=0)
        with self._changed:
            for grant in state["grants"]:
                if request := self._requests.grant(grant["request"], grant["node"], grant["gpus"]):
                    self._events.append(Event("granted", request))
            for revocation in state["revoked"]:
                if request := self._requests.needed.get(revocation["request"]):
                    self._requests.drop(request)
                    self._events.append(Event("revoked", request, revocation["cause"]))
            self._seen = state["version"]
            self._changed.notify_all()
            return state["open"] or bool(self._commands)

    def _collect(self, state: views.DriverState, patience: float, only: Command | None = None) -> None:
        """Fetch the results of the commands that the state does not show as running."""
        running = {(grant["type"], grant["task"]) for grant in state["grants"]}
        with self._changed:
            gone = [key for key, it in self._commands.items() if key not in running and only in (None, it)]
        for stage, task in gone:
            path, query = f"/jobs/{self.job.id}/attempts", {"stage": stage, "task": task}
            (attempt,) = self._transport.call("GET", path, query=query, patience=patience)["items"]
            with self._changed:
                if attempt["ended_at"] and (command := self._commands.pop((stage, task), None)):
                    command.attempt = attempt
                    self._events.append(Event("finished", command.request, command=command))
                    self._changed.notify_all()

    def _ended(self) -> Refused:
        detail = f"job {self.job.id} was closed or cancelled, or missed its heartbeat; open a new driver"
        return Refused(detail, "driver_ended", 409)

    def _fail(self, error: Exception) -> None:
        with self._changed:
            self._failure = self._failure or error
            self._requests.granted.clear()
            self._changed.notify_all()
