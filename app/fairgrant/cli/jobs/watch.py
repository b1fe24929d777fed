"""While a command waits for a job: the progress bar, and word of why nothing is running."""

from __future__ import annotations

import contextlib
import copy
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fairgrant.api import wording
from fairgrant.api.units import format_duration
from fairgrant.client.errors import FairgrantError

if TYPE_CHECKING:
    from fairgrant import Client, Job
    from fairgrant.cli.shared.screen import Screen

_BAR_SECONDS = 0.4
_QUIET_SECONDS = 1.0
_TELL_AFTER_SECONDS = 2.5
_ASK_AGAIN_SECONDS = 15.0


def be_patient(client: Client) -> None:
    """From here on, the command outlasts a server that is away."""
    from fairgrant.client.transport import WAITING_PATIENCE_SECONDS

    client.patience = WAITING_PATIENCE_SECONDS


@contextlib.contextmanager
def watching(job: Job, screen: Screen) -> Iterator[None]:
    watcher = _Watcher(copy.copy(job), screen)
    watcher.start()
    try:
        yield
    finally:
        watcher.stop()


class _Watcher(threading.Thread):
    def __init__(self, job: Job, screen: Screen) -> None:
        super().__init__(daemon=True)
        self._job = job
        self._screen = screen
        self._over = threading.Event()
        self._speaking = threading.Lock()
        self._ask_at = time.monotonic() + _TELL_AFTER_SECONDS
        self._done = wording.finished(job.tasks)
        self._told: set[tuple[str, str | None]] = set()

    def stop(self) -> None:
        """It does not wait for the thread, which may be waiting for a server."""
        with self._speaking:
            self._over.set()
            self._screen.erase()

    def run(self) -> None:
        # The main thread meets the same errors, and reports them.
        with contextlib.suppress(FairgrantError, OSError):
            while not self._over.wait(_BAR_SECONDS if self._screen.has_bar else _QUIET_SECONDS):
                self._job.refresh()
                news = self._new_reasons()
                bar = self._bar() if self._screen.has_bar else None
                with self._speaking:
                    if self._over.is_set():
                        return
                    for line in news:
                        self._screen.note(line)
                    if bar:
                        self._screen.draw(f"Job {self._job.id}", *bar)

    def _new_reasons(self) -> list[str]:
        job, now = self._job, time.monotonic()
        if job.tasks["running"] or wording.finished(job.tasks) != self._done:
            self._done, self._ask_at = wording.finished(job.tasks), now + _TELL_AFTER_SECONDS
        if now < self._ask_at:
            return []
        self._ask_at = now + _ASK_AGAIN_SECONDS
        reasons = {(reason["code"], reason["stage"]): reason for reason in job.why()["reasons"]}
        news = [reason for key, reason in reasons.items() if key not in self._told]
        self._told = set(reasons)
        return [f"Job {job.id} is waiting: {wording.wait_reason(job.info, reason)}" for reason in news]

    def _bar(self) -> tuple[float, str]:
        info, tasks = self._job.info, self._job.tasks
        done, total = wording.finished(tasks), wording.total(tasks)
        elapsed = wording.lasted(info["started_at"] or info["submitted_at"])
        if total <= 1:
            running = self._job.attempts(state="running") if tasks["running"] else []
            fraction = max((attempt["progress"] or 0 for attempt in running), default=done)
            return fraction, f"{f'{fraction:.0%}, ' if fraction else ''}{wording.job_state(info)}, {elapsed}"
        parts = [f"{done:,}/{total:,}"]
        parts += [f"{tasks['failed']:,} failed"] if tasks["failed"] else []
        parts.append(f"{tasks['running']:,} running" if tasks["running"] else wording.job_state(info))
        parts.append(f"{elapsed}")
        # Stages differ too much for one's pace to say anything about the next.
        if info["started_at"] and len(info["stages"]) == 1 and 0 < tasks["running"] <= done:
            left = wording.seconds_between(info["started_at"]) * (total - done) / done
            parts.append(f"about {format_duration(int(left) + 1)} left")
        return done / total, ", ".join(parts)
