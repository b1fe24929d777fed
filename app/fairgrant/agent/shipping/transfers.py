"""Fetching shipped folders and sending outputs back. Each turn's transfers have a thread of their own."""

from __future__ import annotations

import json
import marshal
import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from fairgrant.agent.host import leftovers
from fairgrant.agent.host.state import StateFolder
from fairgrant.agent.notices import AgentError, WarnOnce
from fairgrant.agent.runner import outputs, wire
from fairgrant.agent.shipping.cache import Cache
from fairgrant.agent.sync.link import Link
from fairgrant.api import limits
from fairgrant.api.shipping import blobs, folders
from fairgrant.api.sync import EndReason

if TYPE_CHECKING:
    from fairgrant.api.orders import Launch

_AT_ONCE = 4  # batches in memory
_LISTINGS_KEPT = 8
_LONGEST_PAUSE_SECONDS = 5
# The server is away, or cannot take outputs just now. Work waits for it, as it does for a sync.
_PASSING = (0, 401, 403, 502, 503, 504, 507)


class _Failure(Exception):
    def __init__(self, message: str, reason: EndReason = "launch_error", code: object = None) -> None:
        super().__init__(message)
        self.reason, self.code = reason, code


@dataclass(slots=True)
class _Listing:
    """A workspace's entries. Turns take the lock in turn, so only the first downloads anything."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    marshalled: bytes = b""
    sizes: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class _TurnTransfer:
    turn: int
    outbox: str
    answer: Callable[[wire.Transfer], None]
    outputs: SimpleQueue[bytes | None] = field(default_factory=SimpleQueue)
    is_over: threading.Event = field(default_factory=threading.Event)


class Transfers:
    """Its public methods are for the agent's loop, and never wait."""

    def __init__(self, link: Link, folder: StateFolder, cache_bytes: int, workspaces: Path | None) -> None:
        # Root's TMPDIR may be its own.
        place = (workspaces or Path("/tmp" if os.geteuid() == 0 else tempfile.gettempdir())).resolve()
        if workspaces and not (place.is_dir() and os.access(place, os.W_OK)):
            raise AgentError(f"--workspaces: {place} is not a folder that this agent may write in; make it")
        self._link = link
        self._prefix = f"{place}/{folder.mark}work-"
        self._outboxes = folder.path / "task-outputs"
        self._cache = Cache(folder.path / "shipped", cache_bytes)
        self._listing_of = lru_cache(_LISTINGS_KEPT)(lambda owner, workspace: _Listing())
        self._by_turn: dict[int, _TurnTransfer] = {}
        self._room = threading.Semaphore(_AT_ONCE)
        self._trouble = WarnOnce()

    def recover(self) -> None:
        """Remove what the run before left, each workspace as its owner."""
        outputs.remove(str(self._outboxes))
        leftovers.remove_all(self._prefix)
        with suppress(OSError):
            self._cache.load()

    def plan(self, launch: Launch) -> wire.Workspace:
        name = os.urandom(8).hex()
        return {
            "root": f"{self._prefix}{name}/work",
            "cache": self._cache.of(launch["owner"]).folder,
            "outbox": f"{self._outboxes}/{name}",
        }

    def open(self, turn: int, launch: Launch, outbox: str, answer: Callable[[wire.Transfer], None]) -> None:
        """Fetch the turn's workspace. `answer` is called on the loop as each of its transfers ends."""
        listing = self._listing_of(launch["owner"], launch["workspace"])
        transfer = self._by_turn[turn] = _TurnTransfer(turn, outbox, answer)
        try:
            threading.Thread(
                target=self._serve, args=(transfer, launch["owner"], listing), daemon=True
            ).start()
        except RuntimeError:
            answer(("launch_error", "the agent cannot start a thread; check the node's ulimit -u"))

    def send(self, turn: int, entries: bytes) -> None:
        self._by_turn[turn].outputs.put(entries)

    def close(self, turn: int) -> None:
        if transfer := self._by_turn.pop(turn, None):
            transfer.is_over.set()
            transfer.outputs.put(None)

    def _serve(self, transfer: _TurnTransfer, owner: str, listing: _Listing) -> None:
        cached, held = self._cache.of(owner), None
        with self._answering(transfer, "fetch the shipped folder"), listing.lock:
            if not listing.marshalled:
                entries = json.loads(self._ask(transfer, "GET", "/workspace"))
                folders.check(entries, limits.WORKSPACE_ENTRIES, math.inf)
                listing.sizes, listing.marshalled = folders.sizes_of(entries), marshal.dumps(entries)
            self._cache.hold(cached, held := listing.sizes)
            self._download(transfer, cached, held)
            self._answer(transfer, listing.marshalled)
        while output := transfer.outputs.get():
            with self._answering(transfer, "send the output back"):
                self._upload(transfer, *marshal.loads(output))
                self._answer(transfer, b"")
        self._cache.release(cached, held or ())

    @contextmanager
    def _answering(self, transfer: _TurnTransfer, aim: str) -> Iterator[None]:
        """Whatever goes wrong, the runner must hear of it, or it would wait for ever."""
        try:
            yield
        except Exception as error:
            reason = error.reason if isinstance(error, _Failure) else "launch_error"
            self._answer(transfer, (reason, f"the node cannot {aim}: {error}"))

    def _answer(self, transfer: _TurnTransfer, outcome: wire.Transfer) -> None:
        # A turn's number comes again if the cluster is replaced.
        def deliver() -> None:
            if not transfer.is_over.is_set():
                transfer.answer(outcome)

        self._link.on_loop(deliver)

    def _download(self, transfer: _TurnTransfer, cached: blobs.Blobs, sizes: dict[str, int]) -> None:
        if not (missing := self._cache.missing(cached, sizes)):
            return
        for folder in (os.path.dirname(cached.folder), cached.folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        for batch in blobs.batches(missing, sizes):
            wanted = json.dumps({"pieces": batch}).encode()
            with self._room:
                cached.take(self._ask(transfer, "POST", "/workspace/files", wanted), sizes)
        self._cache.trust(cached, missing)

    def _upload(self, transfer: _TurnTransfer, path: str, entries: list[Any]) -> None:
        outbox, listing = (
            blobs.Blobs(transfer.outbox),
            json.dumps({"path": path, "entries": entries}).encode(),
        )
        if len(listing) > limits.BODY_BYTES:
            raise _Failure("the list of its paths is past the limit of 64 MiB", "output_error")
        for is_last_try in (False, True):
            missing = json.loads(self._ask(transfer, "PUT", "/output", listing))
            try:
                for batch in blobs.batches(missing, folders.sizes_of(entries)):
                    self._ask(transfer, "POST", "/output/files", partial(outbox.read, batch))
                return
            except _Failure as failure:
                # A server that lost power may hold less of a large file than it had taken.
                if is_last_try or failure.code != "hash_mismatch":
                    raise

    def _ask(
        self, transfer: _TurnTransfer, method: str, path: str, body: bytes | Callable[[], bytes] = b""
    ) -> bytes:
        pause, send = 0.1, partial(self._link.transfer, method, f"/turns/{transfer.turn}{path}")
        while not transfer.is_over.is_set():
            # Not while it pauses, or outputs that wait for a full disk would hold up every fetch.
            with self._room if callable(body) else nullcontext():
                answer, content = send(body() if callable(body) else body)
            if answer.status in (200, 204):
                return content
            is_full = answer.status == 507
            if answer.status not in _PASSING or (is_full and path.startswith("/workspace")):
                reason: EndReason = "bad_cwd" if answer.code == "bad_outputs" else "launch_error"
                raise _Failure(answer.detail, reason, answer.code)
            if is_full:
                self._trouble.say(f"the server is not taking outputs, so they wait: {answer.detail}")
            transfer.is_over.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        raise _Failure("the task has ended")
