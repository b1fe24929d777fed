"""How jobs, attempts and times are put into words."""

from __future__ import annotations

import math
import signal
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from fairgrant.api.units import format_duration, format_queue

if TYPE_CHECKING:
    from fairgrant.api.views import AttemptInfo, JobInfo, TaskCounts, WaitReason, Why

_SIGNALS = {member.value: member.name for member in signal.Signals}

JOB_HEADINGS = ("ID", "NAME", "OWNER", "QUEUE", "STATE", "SUCCEEDED", "RUNNING", "FAILED", "AGE", "TIME")
JOB_NUMBERS = ("ID", "SUCCEEDED", "RUNNING", "FAILED", "AGE", "TIME")


def seconds_between(start: str, end: str | None = None) -> float:
    later = datetime.fromisoformat(end) if end else datetime.now(UTC)
    return max((later - datetime.fromisoformat(start)).total_seconds(), 0)


def lasted(start: str | None, end: str | None = None) -> str | None:
    """From `start` to `end`, or to now."""
    if start is None:
        return None
    seconds = seconds_between(start, end)
    return format_duration(seconds if end else int(seconds))


def local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"


def estimates(why: Why) -> Iterator[tuple[str, str]]:
    """Each known range, with the word for it."""
    for word, times in (("start", why["estimated_start"]), ("end", why["estimated_end"])):
        if times:
            now = datetime.now(UTC)
            moments = map(datetime.fromisoformat, (times["earliest"], times["latest"]))
            least, most = (max((moment - now).total_seconds(), 0) for moment in moments)
            soonest, latest = format_duration(int(least)), format_duration(math.ceil(most))
            span = f"in {soonest} to {latest}" if int(least) else f"within {latest}"
            yield word, f"{span}, by {local_time(times['latest'])}"


def job_state(job: JobInfo) -> str:
    if job["state"] not in ("waiting", "running"):
        return job["state"]
    return "cancelling" if job["cancelling"] else "held" if job["held"] else job["state"]


def job_row(job: JobInfo) -> list[object]:
    tasks = job["tasks"]
    return [
        job["id"],
        job["name"],
        job["owner"],
        format_queue(job["queue"]),
        job_state(job),
        f"{tasks['succeeded']}/{total(tasks)}",
        tasks["running"],
        tasks["failed"],
        lasted(job["submitted_at"]),
        lasted(job["started_at"], job["ended_at"]),
    ]


def total(tasks: TaskCounts) -> int:
    return tasks["waiting"] + tasks["running"] + finished(tasks)


def finished(tasks: TaskCounts) -> int:
    return tasks["succeeded"] + tasks["failed"] + tasks["cancelled"]


def task_counts(tasks: TaskCounts) -> str:
    """Such as "3 succeeded, 1 failed"."""
    order = ("succeeded", "failed", "cancelled", "running", "waiting")
    return ", ".join(f"{tasks[state]:,} {state}" for state in order if tasks[state]) or "none"  # type: ignore[literal-required]


def task_word(job: JobInfo, stage: str | None = None) -> str:
    """What that stage's tasks are called, or all of the job's."""
    gangs = [each["gang"] for each in job["stages"] if stage in (None, each["name"])]
    return "rank" if gangs and all(gangs) else "task"


def task_name(job: JobInfo, attempt: AttemptInfo) -> str:
    """Such as "task 3 of align (a.fq)", or "rank 3" in a gang."""
    stage = f" of {attempt['stage']}" if len(job["stages"]) > 1 else ""
    item = f" ({attempt['item']})" if attempt["item"] is not None else ""
    return f"{task_word(job, attempt['stage'])} {attempt['task']}{stage}{item}"


def cause(attempt: AttemptInfo) -> str | None:
    """Why an attempt ended, in a few words."""
    if attempt["reason"] and attempt["reason"] not in ("exit_code", "signal"):
        return attempt["reason"].replace("_", " ")
    if attempt["signal"]:
        return f"killed by {_SIGNALS.get(attempt['signal'], attempt['signal'])}"
    return None if attempt["exit_code"] is None else f"exit code {attempt['exit_code']}"


def full_cause(attempt: AttemptInfo) -> str:
    if attempt["message"] and attempt["reason"] in ("exit_code", "signal"):
        return f"{cause(attempt)}; {attempt['message']}"
    return attempt["message"] or cause(attempt) or attempt["state"]


def withheld(names: Sequence[str]) -> str:
    return f"These variables look like secrets, and are not sent without --env NAME: {', '.join(names)}."


def wait_reason(job: JobInfo, reason: WaitReason) -> str:
    is_staged = reason["stage"] and len(job["stages"]) > 1
    return f"{reason['stage']}: {reason['message']}" if is_staged else reason["message"]


def ending(job: JobInfo) -> str:
    """One line about a job that has ended."""
    verb = "was cancelled" if job["state"] == "cancelled" else job["state"]
    line = f"Job {job['id']} {verb} after {lasted(job['submitted_at'], job['ended_at'])}"
    if total(job["tasks"]) > 1:
        line += f": {task_counts(job['tasks'])}"
    return f"{line}. See `fairgrant show {job['id']}`." if job["state"] == "failed" else f"{line}."


def is_unusual(attempt: AttemptInfo) -> bool:
    """Whether something other than the command's own exit ended it."""
    return cause(attempt) != f"exit code {attempt['exit_code']}"


def attempt_number(attempt: AttemptInfo) -> str:
    return f"{attempt['number']} (copy)" if attempt["speculative"] else str(attempt["number"])


def percentage(fraction: float | None) -> str | None:
    return None if fraction is None else f"{fraction:.0%}"
