"""Listing jobs, waiting for them, and changing them."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from fairgrant.api import wording
from fairgrant.cli.jobs import bulk
from fairgrant.cli.jobs.watch import be_patient, watching
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import DURATION, JOB, connect, job_argument, limit_option
from fairgrant.cli.shared.output import counted, finish_if_json, note, print_limited, print_table, say
from fairgrant.cli.shared.screen import Screen
from fairgrant.client.errors import Refused

if TYPE_CHECKING:
    from fairgrant import Job
    from fairgrant.api.views import JobInfo

_TIMED_OUT = 124  # as timeout(1) exits

_job_ids = click.argument("job_ids", metavar="JOB...", type=JOB, nargs=-1, required=True)
_any_job_ids = click.argument("job_ids", metavar="[JOB]...", type=JOB, nargs=-1)


@command("fairgrant jobs --mine --state waiting --state running", json=True)
@bulk.filter_options
@limit_option
def jobs(limit: int | None, **filters: Any) -> None:
    """List jobs, newest first."""
    client = connect()
    filters = bulk.filters_for(client, **filters)
    print_limited(lambda most: [job.info for job in client.jobs(limit=most, **filters)], limit, _print_jobs)


def _print_jobs(found: list[JobInfo]) -> None:
    print_table(
        wording.JOB_HEADINGS,
        map(wording.job_row, found),
        right=wording.JOB_NUMBERS,
        wrap=["NAME"],
        optional=["AGE", "RUNNING", "QUEUE", "OWNER"],
        empty="No jobs.",
    )


@command('fairgrant wait "$(fairgrant submit --count 100 -- ./trial {index})"')
@_job_ids
@click.option("--timeout", type=DURATION, help=f"Give up after this long, and exit with {_TIMED_OUT}.")
def wait(job_ids: Sequence[int], timeout: float | None) -> None:
    """Wait for jobs to end. Exits with 0 only if all of them succeeded. Ctrl-C leaves them running."""
    deadline = None if timeout is None else time.monotonic() + timeout
    client = connect()
    found = [client.job(job_id) for job_id in job_ids]
    screen = Screen()
    for job in found:
        try:
            if not job.ended:
                if deadline is None:
                    be_patient(client)
                with watching(job, screen):
                    job.wait(None if deadline is None else deadline - time.monotonic())
        except TimeoutError:
            note(f"Job {job.id} is still {wording.job_state(job.info)}: {wording.task_counts(job.tasks)}.")
            sys.exit(_TIMED_OUT)
        note(wording.ending(job.info))
    sys.exit(0 if all(job.state == "succeeded" for job in found) else 1)


@command("fairgrant why 7", json=True)
@job_argument
def why(job_id: int) -> None:
    """Say why a job is waiting, and what would let it start."""
    job = connect().job(job_id)
    answer = job.why()
    finish_if_json(answer)
    for reason in answer["reasons"]:
        say(wording.wait_reason(job.info, reason))
    if job.ended:
        say(wording.ending(job.info))
    elif not answer["reasons"]:
        say(f"Nothing holds job {job.id} back: {wording.task_counts(job.tasks)}.")
    for word, span in wording.estimates(answer):
        say(f"It should {word} {span}.")


def _change_each(job_ids: Sequence[int], change: Callable[[Job], str]) -> None:
    """One job that is refused does not keep the change from the others."""
    client = connect()
    refused = False
    for job_id in dict.fromkeys(job_ids):
        try:
            note(change(client.job(job_id)))
        except Refused as error:
            note(f"Error: {error.detail}")
            refused = True
    sys.exit(int(refused))


@command("fairgrant cancel 7 8", "fairgrant cancel --mine --state waiting")
@_any_job_ids
@bulk.bulk_options
def cancel(job_ids: Sequence[int], **options: Any) -> None:
    """Stop jobs, by id or by filter. Running tasks get SIGTERM, their grace period, then SIGKILL."""

    def change(job: Job) -> str:
        had_ended = job.ended
        job.cancel()
        if had_ended:
            return f"Job {job.id} had already ended; its state is {job.state}."
        return f"Job {job.id} is {wording.job_state(job.info)}."

    if bulk.is_by_filter(bool(job_ids), options):
        bulk.change_all(connect(), "cancel", **options)
    else:
        _change_each(job_ids, change)


@command("fairgrant retry 7 && fairgrant wait 7", "fairgrant retry --state failed --search align")
@_any_job_ids
@bulk.bulk_options
def retry(job_ids: Sequence[int], **options: Any) -> None:
    """Run the failed and cancelled tasks of jobs again, under the same ids."""

    def change(job: Job) -> str:
        again = job.tasks["failed"] + job.tasks["cancelled"]
        return f"Job {job.retry().id} runs {counted(again, 'task')} again."

    if bulk.is_by_filter(bool(job_ids), options):
        bulk.change_all(connect(), "retry", **options)
    else:
        _change_each(job_ids, change)


@command("fairgrant hold 7")
@_job_ids
def hold(job_ids: Sequence[int]) -> None:
    """Start no more tasks of jobs until they are released. Running tasks go on."""
    _change_each(job_ids, lambda job: f"Job {job.id} is {wording.job_state(job.hold().info)}.")


@command("fairgrant release 7")
@_job_ids
def release(job_ids: Sequence[int]) -> None:
    """Let held jobs go on."""
    _change_each(job_ids, lambda job: f"Job {job.id} is {wording.job_state(job.release().info)}.")


@command("fairgrant remove 7 8")
@_job_ids
def remove(job_ids: Sequence[int]) -> None:
    """Remove jobs that have ended, for good, with their logs and any outputs that the server holds."""

    def change(job: Job) -> str:
        job.remove()
        return f"Job {job.id} is removed."

    _change_each(job_ids, change)
