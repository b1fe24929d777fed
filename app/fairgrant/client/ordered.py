"""A stage's attempts in the order of its tasks, at the cost of about one request for each page of them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fairgrant.api import limits

if TYPE_CHECKING:
    from fairgrant.api.views import AttemptInfo, StageInfo
    from fairgrant.client.job import Job

# The last page is read again at each look, so it is kept short.
_LIVE_PAGE_ITEMS = 200
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0


class InOrder:
    """One pass over a stage, or over one task of it. A task that never started is left out."""

    def __init__(self, job: Job, stage: str, task: int | None = None) -> None:
        self._job = job
        self._place = [each["name"] for each in job.info["stages"]].index(stage)
        self._query = {"stage": stage, "task": task}
        self._next = task or 0
        self._stop = self._stage["count"] if task is None else task + 1
        self._known: dict[int, dict[int, AttemptInfo]] = {}  # by task, then by number
        self._cursor: str | None = None
        self._failed = 0

    @property
    def _stage(self) -> StageInfo:
        return self._job.info["stages"][self._place]

    def so_far(self) -> Iterator[AttemptInfo]:
        """Each task's winning or latest attempt, as things stand."""
        self._cursor = None
        for _ in self._read(limits.PAGE_ITEMS):
            while (attempt := self._best(self._next)) and attempt["state"] == "succeeded":
                yield self._take(attempt)
        yield from filter(None, map(self._best, sorted(self._known)))

    def to_the_end(self, live: bool) -> Iterator[AttemptInfo]:
        """Each task's last attempt, as soon as it is known to be the last.

        With `live`, a running attempt of the task whose turn it is comes too, each time that it is seen.
        """
        pause = _FIRST_PAUSE_SECONDS
        read_at = None
        while self._next < self._stop:
            if self._stage["state"] not in ("waiting", "running"):
                yield from self.so_far()
                return
            before = self._next
            # Pages are not read again while the counts stand still; the next task's own attempts are.
            if read_at != self._stage["tasks"]:
                read_at = self._stage["tasks"]
                for _ in self._read(_LIVE_PAGE_ITEMS):
                    yield from self._settled()
            yield from self._settled_on_asking()
            running = [each for each in self._attempts(self._next) if each["state"] == "running"]
            if live and running:
                yield min(running, key=lambda attempt: attempt["number"])
            is_moving = self._next > before or (live and running)
            pause = _FIRST_PAUSE_SECONDS if is_moving else min(pause * 1.3, _LONGEST_PAUSE_SECONDS)
            with contextlib.suppress(TimeoutError):
                self._job.wait(pause)

    def _read(self, page_items: int) -> Iterator[None]:
        """Learn the attempts from the cursor onwards, pausing after each page."""
        path, query = f"/jobs/{self._job.id}/attempts", {**self._query, "limit": page_items}
        for self._cursor, page in self._job._transport.pages(path, query, self._cursor):  # noqa: B020
            self._learn(page)
            yield

    def _learn(self, attempts: list[AttemptInfo]) -> None:
        for attempt in attempts:
            if attempt["task"] >= self._next:
                self._known.setdefault(attempt["task"], {})[attempt["number"]] = attempt

    def _settled_on_asking(self) -> Iterator[AttemptInfo]:
        """An attempt that was running when its page was read may have ended since."""
        while self._next < self._stop:
            asked = self._next
            self._learn(self._job.attempts(stage=self._stage["name"], task=asked))
            yield from self._settled()
            if self._next == asked or self._next not in self._known:
                return

    def _settled(self) -> Iterator[AttemptInfo]:
        while (attempt := self._best(self._next)) and self._is_last(attempt):
            yield self._take(attempt)

    def _is_last(self, attempt: AttemptInfo) -> bool:
        """Where this cannot be sure it says no, and the end of the stage decides."""
        if attempt["state"] != "failed":
            return attempt["state"] == "succeeded"
        attempts = self._attempts(attempt["task"])
        charged = [
            each
            for each in attempts
            if each["state"] == "failed" and not each["speculative"] and each["reason"] != "launch_error"
        ]
        return (
            len(charged) > self._stage["retries"]
            and self._stage["tasks"]["failed"] > self._failed
            and all(each["state"] != "running" for each in attempts)
        )

    def _attempts(self, task: int) -> list[AttemptInfo]:
        return list(self._known.get(task, {}).values())

    def _best(self, task: int) -> AttemptInfo | None:
        def rank(attempt: AttemptInfo) -> tuple[bool, bool, int]:
            # A copy that was dropped or preempted says nothing about how its task went.
            is_aside = attempt["speculative"] and attempt["state"] not in ("running", "failed")
            return attempt["state"] == "succeeded", not is_aside, attempt["number"]

        return max(self._attempts(task), key=rank, default=None)

    def _take(self, attempt: AttemptInfo) -> AttemptInfo:
        del self._known[self._next]
        self._next += 1
        self._failed += attempt["state"] == "failed"
        return attempt
