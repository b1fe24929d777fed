"""`fairgrant run`."""

from __future__ import annotations

import os
import re
import signal
import sys
from typing import TYPE_CHECKING, Any

from fairgrant.api import wording
from fairgrant.cli.jobs import transfers
from fairgrant.cli.jobs.logs import LogPrinter
from fairgrant.cli.jobs.watch import be_patient, watching
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import connect
from fairgrant.cli.shared.screen import STDOUT, Screen
from fairgrant.cli.submitting.job_fields import job_fields
from fairgrant.cli.submitting.job_options import JobCommand
from fairgrant.cli.submitting.submit import preview, send
from fairgrant.client.errors import FairgrantError
from fairgrant.client.ordered import InOrder

if TYPE_CHECKING:
    from fairgrant import Job
    from fairgrant.api.views import AttemptInfo, StageInfo


@command(
    "fairgrant run --gpu 1 -- python train.py",
    "fairgrant run --each 'data/**' -- sha256sum {item} > sums.txt",
    cls=JobCommand,
)
def run(**options: Any) -> None:
    """Submit a command, a sweep or a script, stream its output, and exit with its code. Ctrl-C cancels it.

    A sweep prints each task's output whole, in the order of the tasks, and exits with the code of the
    lowest task that failed. The options are those of `submit`.
    """
    fields = job_fields(options)
    if options["dry_run"]:
        preview(fields, options["file"])
        return
    client = connect()
    fields = transfers.shipped(client, fields)
    screen = Screen()
    interrupts = _Interrupts()
    job = send(client, fields, options["file"])
    printer = LogPrinter(job, screen)
    usual_patience = client.patience
    try:
        interrupts.allow()
        be_patient(client)
        with watching(job, screen):
            culprit = _stream(job, printer, screen)
    except (KeyboardInterrupt, OSError) as error:
        client.patience = usual_patience
        if isinstance(error, KeyboardInterrupt):
            _cancel(job, screen)
            sys.exit(128 + interrupts.received[0])
        job.cancel()  # Nothing can take its output, which would also end a local command.
        if isinstance(error, BrokenPipeError):
            sys.exit(128 + signal.SIGPIPE)
        raise
    sys.exit(_conclude(job, culprit, screen) or printer.conclude())


class _Interrupts:
    """SIGINT and SIGTERM raise KeyboardInterrupt. The first waits until there is a job's id to cancel."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._is_allowed = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._receive)

    def _receive(self, number: int, _: object) -> None:
        self.received.append(number)
        if self._is_allowed or len(self.received) > 1:
            raise KeyboardInterrupt

    def allow(self) -> None:
        self._is_allowed = True
        if self.received:
            raise KeyboardInterrupt


def _stream(job: Job, printer: LogPrinter, screen: Screen) -> AttemptInfo | None:
    """Print the job's output to its end. Returns the lowest unsuccessful task, or a gang's first failure."""
    failed = cancelled = None
    for stage in job.info["stages"]:
        attempts = InOrder(job, stage["name"]).to_the_end(live=_is_live(stage))
        for attempt in printer.print_each(attempts, follow=True):
            if attempt["state"] in ("failed", "lost"):
                failed = failed or attempt
            elif attempt["state"] == "cancelled":
                cancelled = cancelled or attempt
            elif attempt["state"] == "succeeded" and attempt["message"]:
                screen.note(f"In {wording.task_name(job.info, attempt)}, {attempt['message']}.")
    if not job.ended:
        job.wait()
    if failed and any(stage["gang"] and stage["name"] == failed["stage"] for stage in job.info["stages"]):
        causes = (group["example"] for group in job.failures())
        return next((cause for cause in causes if cause["stage"] == failed["stage"]), failed)
    return failed or cancelled


def _is_live(stage: StageInfo) -> bool:
    """Whether to print an attempt before it is known to be the last. A pipe cannot take one back."""
    is_one = stage["count"] == 1 or stage["gang"]
    return is_one and (os.isatty(STDOUT) or not (stage["retries"] or stage["speculate"]))


def _cancel(job: Job, screen: Screen) -> None:
    try:
        job.cancel()
    except FairgrantError as error:
        if error.status != 409:  # It ended by itself meanwhile.
            screen.note(
                f"Job {job.id} may still be running: {error.detail}. Run `fairgrant cancel {job.id}`."
            )
        return
    try:
        job.wait(1)
    except TimeoutError:
        screen.note(f"Job {job.id} is stopping. Press Ctrl-C again to leave it to that.")
        job.wait()
    screen.note(wording.ending(job.info))


def _conclude(job: Job, culprit: AttemptInfo | None, screen: Screen) -> int:
    if transfers.has_outputs_to_fetch(job):
        screen.note(f"To download the outputs, run `fairgrant fetch {job.id}`.")
    if job.state == "succeeded":
        return 0
    is_sweep = wording.total(job.tasks) > 1
    # A lone command's own exit code speaks for itself, as it does in a shell.
    if culprit and culprit["state"] != "cancelled" and (is_sweep or wording.is_unusual(culprit)):
        name = wording.task_name(job.info, culprit) if is_sweep else f"Job {job.id}"
        screen.note(f"{name[0].upper()}{name[1:]} failed on {culprit['node']}: {wording.full_cause(culprit)}")
    if job.state == "failed" and (submitter := job.info["submitter"]) and submitter["withheld"]:
        screen.note(wording.withheld(submitter["withheld"]))
    if is_sweep or job.state == "cancelled":
        screen.note(wording.ending(job.info))
    return _exit_code(culprit) if culprit else 1


def _exit_code(attempt: AttemptInfo) -> int:
    """As a shell would give it."""
    if attempt["reason"] == "bad_command":
        is_missing = re.search(
            r"(was not found( on PATH)?|: No such file or directory);", attempt["message"] or ""
        )
        return 127 if is_missing else 126
    return 128 + attempt["signal"] if attempt["signal"] else attempt["exit_code"] or 1
