"""`fairgrant logs`, and the printing of tasks' output that `run` shares."""

from __future__ import annotations

import os
import queue
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from fairgrant.api import wording
from fairgrant.cli.jobs.watch import be_patient
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import choice, connect, job_argument
from fairgrant.cli.shared.output import counted
from fairgrant.cli.shared.screen import STDERR, STDOUT, Screen
from fairgrant.client.errors import FairgrantError, Refused
from fairgrant.client.ordered import InOrder

if TYPE_CHECKING:
    from fairgrant import Job
    from fairgrant.api.views import AttemptInfo, StageInfo, Stream

BOTH: Mapping[Stream, int] = {"stdout": STDOUT, "stderr": STDERR}
_BYTES_PER_LINE = 1024
_BYTES_AT_ONCE = 8 << 20


@command(
    "fairgrant logs 7 > results.txt", "fairgrant logs 7 --task 3 --stderr --tail 20", "fairgrant logs -f 7"
)
@job_argument
@click.option("--follow", "-f", is_flag=True, help="Go on until the tasks have ended.")
@click.option(
    "--task", "--rank", "-t", type=click.IntRange(0), metavar="N", help="Only this task or rank, from 0."
)
@click.option("--stage", metavar="NAME", help="Only this stage.")
@click.option(
    "--attempt", type=click.IntRange(1), metavar="N", help="This attempt of a task, counted from 1."
)
@click.option("--stream", type=choice(*BOTH), help="Only this stream, on standard output.")
@click.option("--stderr", is_flag=True, help="Short for --stream stderr.")
@click.option("--tail", "-n", type=click.IntRange(0), metavar="N", help="Only the last N lines of each log.")
def logs(
    job_id: int, follow: bool, task: int | None, stage: str | None, attempt: int | None, **shown: Any
) -> None:
    """Print what a job's tasks wrote, byte for byte, in the order of the tasks.

    Each task's winning or latest attempt is shown: its standard output on standard output, and its standard
    error on standard error.
    """
    client = connect()
    job = client.job(job_id)
    stream: Stream | None = "stderr" if shown["stderr"] else shown["stream"]
    screen = Screen()
    printer = LogPrinter(job, screen, {stream: STDOUT} if stream else BOTH, shown["tail"])
    stages = _chosen_stages(job, stage, task)
    if follow:
        be_patient(client)
    if attempt is not None:
        printer.print_attempt(_numbered(job, stages, task, attempt), follow)
        return
    printed = 0
    for each in stages:
        order = InOrder(job, each["name"], task)
        attempts = order.to_the_end(live=True) if follow else order.so_far()
        printed += sum(1 for _ in printer.print_each(attempts, follow))
    if not printed:
        noun = wording.task_word(job.info)
        which = f"No {noun}" if task is None else f"No attempt of {noun} {task}"
        screen.note(f"{which} of job {job.id} has started, so there is no log.")
    sys.exit(printer.conclude())


def _chosen_stages(job: Job, name: str | None, task: int | None) -> list[StageInfo]:
    stages = [stage for stage in job.info["stages"] if name in (None, stage["name"])]
    if not job.info["stages"]:
        return []  # A driver that has asked for nothing yet.
    if not stages:
        names = ", ".join(stage["name"] for stage in job.info["stages"])
        raise Refused(f"job {job.id} has no stage {name!r}; its stages are {names}")
    last = max(stage["count"] for stage in stages) - 1
    if task is not None and task > last:
        raise Refused(
            f"job {job.id} has no {wording.task_word(job.info, name)} {task}; give a number from 0 to {last}"
        )
    return [stage for stage in stages if stage["count"] > (task or 0)]


def _numbered(job: Job, stages: list[StageInfo], task: int | None, number: int) -> AttemptInfo:
    if not stages:
        raise Refused(f"no task of job {job.id} has started, so there is no attempt {number}")
    if len(stages) > 1 or (task is None and stages[0]["count"] > 1):
        raise click.UsageError(f"--attempt is about one task; add {'--stage' if stages[1:] else '--task'}")
    attempts = job.attempts(stage=stages[0]["name"], task=task or 0)
    for attempt in attempts:
        if attempt["number"] == number:
            return attempt
    which = f"{wording.task_word(job.info, stages[0]['name'])} {task or 0}"
    raise Refused(f"{which} has no attempt {number}; it has had {counted(len(attempts), 'attempt')}")


def last_lines(job: Job, attempt: AttemptInfo, stream: Stream, count: int) -> bytes:
    size = (count + 1) * _BYTES_PER_LINE
    while True:
        content = job.logs(**_address(attempt, stream), tail_bytes=min(size, 1 << 30))
        tail = _tail(content, count)
        if len(content) < size or len(tail) < len(content):
            return tail
        size *= 16


def _tail(content: bytes, count: int) -> bytes:
    parts = content.rsplit(b"\n", min(count, len(content)) + content.endswith(b"\n"))
    return b"\n".join(parts[1:]) if len(parts) > count + content.endswith(b"\n") else content


def _address(it: AttemptInfo, stream: Stream) -> dict[str, Any]:
    return {"task": it["task"], "stage": it["stage"], "attempt": it["number"], "stream": stream}


def is_empty(attempt: AttemptInfo, stream: Stream) -> bool:
    return (attempt["stdout_bytes"] if stream == "stdout" else attempt["stderr_bytes"]) == 0


class LogPrinter:
    def __init__(
        self, job: Job, screen: Screen, streams: Mapping[Stream, int] = BOTH, tail: int | None = None
    ) -> None:
        self._job = job
        self._screen = screen
        self._streams = streams
        self._tail = tail
        self._written = 0  # to standard output, of the attempt that is being printed
        self._fault: str | None = None

    def print_each(self, attempts: Iterable[AttemptInfo], follow: bool) -> Iterator[AttemptInfo]:
        """Print each attempt once, however often it comes, and pass it on."""
        shown = None
        for attempt in attempts:
            is_same_task = shown is not None and attempt["task"] == shown["task"]
            if not is_same_task:
                self._written = 0
            if shown is None or attempt["id"] != shown["id"]:
                if is_same_task:
                    self._start_over(attempt)
                self._print_if_kept(attempt, follow)
            shown = attempt
            if attempt["log_cut"] and self._tail is None:
                cause = "it passed the limit on a log or on your stored bytes, or the node's disk was full"
                self._fault = (
                    f"The log of {wording.task_name(self._job.info, attempt)} is not whole: {cause}."
                )
            yield attempt

    def conclude(self) -> int:
        """The exit status, which is 1 unless what was printed is each task's whole output, once."""
        if self._fault:
            self._screen.note(self._fault)
        return int(bool(self._fault))

    def _print_if_kept(self, attempt: AttemptInfo, follow: bool) -> None:
        """One log that the server has lost must not hide those after it."""
        try:
            self.print_attempt(attempt, follow)
        except FairgrantError as error:
            if error.code != "log_missing":
                raise
            self._screen.note(f"Error: {error.detail}")
            self._fault = "The output is not whole, since a log is missing."

    def _start_over(self, attempt: AttemptInfo) -> None:
        name = wording.task_name(self._job.info, attempt)
        if self._written and not os.isatty(STDOUT) and not self._screen.take_back(self._written):
            self._fault = (
                f"Standard output holds more than one attempt of {name}; "
                f"`fairgrant logs {self._job.id}` prints only the last."
            )
        self._written = 0
        self._screen.note(f"The output of {name} starts over with attempt {attempt['number']}.")

    def _write(self, stream: Stream, content: bytes) -> None:
        self._screen.write(self._streams[stream], content)
        if self._streams[stream] == STDOUT:
            self._written += len(content)

    def print_attempt(self, attempt: AttemptInfo, follow: bool) -> None:
        if follow and attempt["state"] == "running":
            self._follow_all(attempt)
            return
        for stream in self._streams:
            if is_empty(attempt, stream):
                continue
            if self._tail is not None:
                self._write(stream, last_lines(self._job, attempt, stream, self._tail))
            elif max(attempt["stdout_bytes"] or 0, attempt["stderr_bytes"] or 0) > _BYTES_AT_ONCE:
                self._follow(attempt, stream)
            else:
                self._write(stream, self._job.logs(**_address(attempt, stream)))

    def _follow_all(self, attempt: AttemptInfo) -> None:
        outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

        def follow(stream: Stream) -> None:
            try:
                self._follow(attempt, stream)
                outcomes.put(None)
            except Exception as error:
                outcomes.put(error)

        # Daemons, so that Ctrl-C or a broken pipe does not wait for the task to end.
        for stream in self._streams:
            threading.Thread(target=follow, args=[stream], daemon=True).start()
        left = len(self._streams)
        while left:
            # A signal that lands on another thread is handled only once this one wakes.
            with suppress(queue.Empty):
                if error := outcomes.get(timeout=0.25):
                    raise error
                left -= 1

    def _follow(self, attempt: AttemptInfo, stream: Stream) -> None:
        before = b""
        if self._tail is not None:
            before = self._job.logs(**_address(attempt, stream))
            self._write(stream, _tail(before, self._tail))
        for chunk in self._job.follow(**_address(attempt, stream), offset=len(before)):
            self._write(stream, chunk)
