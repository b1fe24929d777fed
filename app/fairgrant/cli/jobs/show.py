"""`fairgrant show`."""

from __future__ import annotations

import shlex
import shutil
import statistics
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from fairgrant.api import wording
from fairgrant.api.units import format_duration, format_queue, format_resources, format_size
from fairgrant.cli.jobs.logs import is_empty, last_lines
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import connect, job_argument
from fairgrant.cli.shared.output import coloured, counted, finish_if_json, print_table, printable, say
from fairgrant.client.errors import Refused

if TYPE_CHECKING:
    from fairgrant import Client, Job
    from fairgrant.api.views import AttemptInfo, FailureGroup, JobInfo, StageInfo, Stream, WaitReason

_LABEL_WIDTH = 13
_MEASURED_ATTEMPTS = 1000
_DETAILED_STAGES = 20
_RUNNING_ROWS = 10
_FAILURE_GROUPS = 5
_LOG_LINES = 10
_LOG_LINE_CHARACTERS = 1000

Facts = Iterator[tuple[str, str]]


@command("fairgrant show 7", json=True)
@job_argument
def show(job_id: int) -> None:
    """Describe a job: its stages, what it waits for, what it uses, and why its tasks failed."""
    client = connect()
    job = client.job(job_id)
    finish_if_json(job.info)
    title = click.style(printable(f"Job {job.id}: {job.info['name']}"), bold=True)
    click.echo(f"{title}  {coloured(wording.job_state(job.info))}")
    _print_facts(_job_facts(job.info))
    why = None if job.ended else job.why()
    _print_facts((f"Should {word}", span) for word, span in (wording.estimates(why) if why else ()))
    stages, is_driver = job.info["stages"], job.info["driver"]
    if is_driver:
        _print_facts(_driver_facts(client, job))
    for place, stage in enumerate(stages):
        if is_driver:
            _heading(f"Type {stage['name']}")
        elif len(stages) > 1:
            _heading(f"Stage {stage['name']}", stage["state"])
        if is_driver or len(stages) > 1:
            _print_facts(_place_in_job(stage))
        if place < _DETAILED_STAGES:
            if not is_driver:
                _print_facts(_stage_facts(stage))
            _print_facts(_use(job, stage))
    _print_waits(job, why["reasons"] if why else [])
    _print_running(job)
    _print_speculation(client, job)
    _print_failures(job)


def _heading(title: str, state: str | None = None) -> None:
    click.echo(f"\n{click.style(printable(title), bold=True)}{f'  {coloured(state)}' if state else ''}")


def _paragraph(first: str, text: str) -> None:
    """A terminal gets the text folded under its own start, and a pipe gets one line."""
    if not sys.stdout.isatty():
        say(first + text)
        return
    width = max(shutil.get_terminal_size().columns, 40)
    folder = textwrap.TextWrapper(width, first, " " * len(first), break_on_hyphens=False)
    click.echo(folder.fill(printable(text)))


def _print_facts(facts: Facts) -> None:
    for label, text in facts:
        _paragraph(f"  {label:<{_LABEL_WIDTH}}", text)


def _job_facts(job: JobInfo) -> Facts:
    yield "Owner", job["owner"]
    priority = f", priority {job['priority']}" if job["priority"] else ""
    yield "Queue", format_queue(job["queue"]) + priority
    if job["after_jobs"]:
        notes = {"any": " (however it ends)", "failure": " (if it fails)"}
        wanted = {int(other): notes.get(outcome, "") for other, outcome in job["after_outcomes"].items()}
        yield "After jobs", ", ".join(f"{other}{wanted.get(other, '')}" for other in job["after_jobs"])
    if submitter := job["submitter"]:
        taken = f"{counted(submitter['variables'], 'variable')}{', since erased' * submitter['erased']}"
        yield "Inherited", taken + ("" if submitter["umask"] is None else f"; umask {submitter['umask']:03o}")
        if submitter["withheld"]:
            yield "Withheld", wording.withheld(submitter["withheld"])
    for warning in job["warnings"]:
        yield "Warning", warning
    yield "Submitted", wording.local_time(job["submitted_at"])
    if started := job["started_at"]:
        yield (
            "Started",
            f"{wording.local_time(started)}, after {wording.lasted(job['submitted_at'], started)}",
        )
    if ended := job["ended_at"]:
        lasted = wording.lasted(started or job["submitted_at"], ended)
        yield "Ended", f"{wording.local_time(ended)}, after {lasted}"
    yield f"{wording.task_word(job).title()}s", wording.task_counts(job["tasks"])
    if job["peak_grants"] > 1:
        yield "Peak grants", f"{job['peak_grants']:,}"


def _driver_facts(client: Client, job: Job) -> Facts:
    yield "Run by", "a driver, which makes its own requests"
    if job.info["missed_heartbeat"]:
        yield "Cause", "the driver missed its heartbeat: it died, froze or could not reach the server"
    elif job.state == "failed":
        yield "Cause", "the driver closed it as failed"
    if not job.ended:
        waiting = sum(request["count"] for request in client.requests(job=job.id))
        yield "Requests", f"{waiting:,} waiting, {len(client.grants(job=job.id)):,} granted"


def _place_in_job(stage: StageInfo) -> Facts:
    if stage["after"]:
        yield "After", ", ".join(stage["after"])
    yield "Ranks" if stage["gang"] else "Tasks", wording.task_counts(stage["tasks"])
    if stage["peak_grants"] > 1:
        yield "Peak grants", f"{stage['peak_grants']:,}"
    if stage["speculating"]:
        yield "Speculation", _speculating(stage)


def _stage_facts(stage: StageInfo) -> Facts:
    yield "Script" if stage["script"] else "Command", shlex.join(stage["command"])
    fate = ", unless it exists" * stage["skip_existing"] + ", overwritten" * stage["overwrite"]
    placement = [f"requires {key}={value}" for key, value in stage["require"].items()]
    placement += [f"prefers {name}" for name in stage["prefer"]]
    placement += [f"excludes {name}" for name in stage["exclude"]]
    rules = [
        stage["time_limit"] and f"{format_duration(stage['time_limit'])} an attempt",
        stage["retries"] and counted(stage["retries"], "retry", "retries"),
        stage["max_running"] and f"{stage['max_running']:,} at once",
        not stage["rerun"] and "no rerun",
    ]
    names = list(stage["env"] or ())  # Their values may be secret.
    optional = {
        "Shipment": stage["ship"] and stage["ship"][:12],
        "Folder": stage["cwd"],
        "Grid": " ".join(f"{key}={','.join(values)}" for key, values in (stage["grid"] or {}).items()),
        "Output": stage["output"] and stage["output"] + fate,
        "Variables": ", ".join(names) if len(names) <= 20 else f"{len(names):,} of them",
        "Nodes": ", ".join(placement),
        "Limits": ", ".join(rule for rule in rules if rule),
    }
    yield from ((label, text) for label, text in optional.items() if text)
    each = " a rank" if stage["gang"] else " a task"
    yield "Requested", format_resources(stage["resources"]) + (each if stage["count"] > 1 else "")


def _use(job: Job, stage: StageInfo) -> Facts:
    if not stage["tasks"]["succeeded"] + stage["tasks"]["failed"]:
        return
    attempts = job.attempts(stage=stage["name"], limit=_MEASURED_ATTEMPTS)
    for attempt in [each for each in attempts if each["state"] == "succeeded" and each["message"]][:3]:
        yield "Note", f"{wording.task_name(job.info, attempt)}: {attempt['message']}"
    measured = [each for each in attempts if each["ended_at"] and each["cpu_seconds"] is not None]
    seconds = [wording.seconds_between(each["started_at"], each["ended_at"]) for each in measured]
    if not sum(seconds):
        return
    used = f"{sum(each['cpu_seconds'] or 0 for each in measured) / sum(seconds):.2f} cpu on average"
    if memory := max(each["peak_memory"] or 0 for each in measured):
        used += f", {format_size(memory)} memory at most"
    sample = f" (the first {len(attempts):,} attempts)" if len(attempts) == _MEASURED_ATTEMPTS else ""
    yield "Used", used + sample
    if len(seconds) > 1:
        median, longest = format_duration(statistics.median(seconds)), format_duration(max(seconds))
        yield "Run time", f"median {median}, longest {longest}{sample}"


def _print_waits(job: Job, reasons: list[WaitReason]) -> None:
    if reasons:
        _heading("Why it waits")
    for reason in reasons:
        _paragraph("  - ", wording.wait_reason(job.info, reason))


def _print_running(job: Job) -> None:
    running = job.attempts(state="running", limit=_RUNNING_ROWS + 1) if job.tasks["running"] else []
    if not running:
        return
    _heading("Running")
    index = wording.task_word(job.info).upper()
    headings = ["  STAGE", index, "ITEM", "ATTEMPT", "NODE", "TIME", "PROGRESS"]
    rows = map(_running_row, running[:_RUNNING_ROWS])
    print_table(headings, rows, right=[index, "TIME", "PROGRESS"], wrap=["ITEM"])
    if running[_RUNNING_ROWS:]:
        say(f"  For the rest: fairgrant attempts {job.id} --state running")


def _running_row(attempt: AttemptInfo) -> list[object]:
    which = [f"  {attempt['stage']}", attempt["task"], attempt["item"], wording.attempt_number(attempt)]
    lasted, progress = wording.lasted(attempt["started_at"]), wording.percentage(attempt["progress"])
    return [*which, attempt["node"], lasted, progress]


def _print_speculation(client: Client, job: Job) -> None:
    if any(stage["speculate"] for stage in job.info["stages"]):
        _heading("Speculation")
        _print_facts(_speculation_facts(client, job))


def _speculating(info: JobInfo | StageInfo) -> str:
    waiting = counted(info["speculative_requests"], "speculative request")
    return f"{counted(info['speculating'], 'task')} being speculated, {waiting}"


def _speculation_facts(client: Client, job: Job) -> Facts:
    info, copies = job.info, client.copies(job=job)
    if not job.ended:
        yield "Now", _speculating(info)
    outcomes = Counter(copy["outcome"] for copy in copies)
    yield "Copies", ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common()) or "none"
    if copies:
        yield "Cost", f"{format_duration(sum(copy['slot_seconds'] for copy in copies))} of slot time"
        saved = [seconds for copy in copies if (seconds := copy["estimated_saved_seconds"]) is not None]
        if saved:
            yield "Saved", f"{format_duration(sum(saved))} of task time (an estimate)"
        yield "Details", f"fairgrant copies --job {job.id}"


def _print_failures(job: Job) -> None:
    groups = job.failures() if job.info["started_at"] and job.state != "succeeded" else []
    for group in groups[:_FAILURE_GROUPS]:
        _print_failure(job, group)
    if rest := groups[_FAILURE_GROUPS:]:
        tasks = counted(sum(group["count"] for group in rest), "more task")
        say()
        _paragraph("", f"{tasks} failed otherwise: fairgrant attempts {job.id} --state failed")


def _print_failure(job: Job, group: FailureGroup) -> None:
    attempt = group["example"]
    noun = wording.task_word(job.info, attempt["stage"])
    _heading(f"{counted(group['count'], noun)} failed: {wording.cause(attempt) or attempt['state']}")
    which = f"{wording.task_name(job.info, attempt)}, attempt {attempt['number']} on {attempt['node']}"
    _paragraph("  ", f"For example, {which}" if group["count"] > 1 else f"This was {which}")
    if attempt["message"]:
        _paragraph("  ", attempt["message"])
    streams: tuple[Stream, ...] = ("stderr", "stdout")
    try:
        any(_print_end_of_log(job, attempt, stream) for stream in streams if not is_empty(attempt, stream))
    except Refused as error:
        _paragraph("  ", f"No log: {error.detail}")


def _print_end_of_log(job: Job, attempt: AttemptInfo, stream: Stream) -> bool:
    text = last_lines(job, attempt, stream, _LOG_LINES).decode(errors="replace").rstrip()
    if text:
        say(f"  The end of its {stream}:")
        for line in text.split("\n"):
            # A terminal would show only what follows the last carriage return, and no colour codes.
            shown = click.unstyle(line.rstrip("\r").rpartition("\r")[2]).expandtabs()
            cut = "..." if len(shown) > _LOG_LINE_CHARACTERS else ""
            say(f"  | {cut}{shown[-_LOG_LINE_CHARACTERS:]}")
    return bool(text)
