"""`fairgrant submit`."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from fairgrant.api import wording
from fairgrant.cli.jobs import transfers
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import connect
from fairgrant.cli.shared.output import note, print_json, say, wants_json
from fairgrant.cli.submitting import sweeps
from fairgrant.cli.submitting.job_fields import Fields, job_fields, uses_items
from fairgrant.cli.submitting.job_options import JobCommand
from fairgrant.client.errors import FairgrantError, Refused

if TYPE_CHECKING:
    from fairgrant import Client, Job

# Reasons that no amount of waiting removes.
_HOPELESS = ("no_nodes", "no_node_fits", "no_matching_label", "exceeds_queue_max", "gang_too_large")


@command(
    "fairgrant submit --cpu 4 --memory 8G -- python train.py",
    "fairgrant submit --each 'raw/*.wav' --output 'flac/{stem}.flac' \\",
    "    -- flac {item} -o {output}",
    "fairgrant submit --grid lr=0.1,0.01 --grid depth=4,8 -- ./fit {lr} {depth}",
    "fairgrant submit --file job.toml",
    "fairgrant submit align.sbatch sample1",
    "fairgrant submit --dry-run --each '*.csv' -- gzip {item}",
    cls=JobCommand,
    json=True,
)
def submit(**options: Any) -> None:
    """Submit a command, a sweep or a Slurm script, and print the job's id.

    No shell reads the command. In each of its arguments, {index}, {item}, {stem}, {output} and the keys of
    a grid are replaced for each task.
    """
    fields = job_fields(options)
    if options["dry_run"]:
        preview(fields, options["file"])
        return
    client = connect()
    fields = transfers.shipped(client, fields)
    job = send(client, fields, options["file"])
    if wants_json():
        print_json(job.info)
    else:
        say(str(job.id))
    if job.state != "waiting":
        return
    # The job is in, so nothing from here on may look like a failure to submit it.
    client.patience = 0
    with contextlib.suppress(FairgrantError):
        for reason in job.why()["reasons"]:
            if reason["code"] in _HOPELESS:
                note(f"Job {job.id} cannot start as things stand: {wording.wait_reason(job.info, reason)}")


def preview(fields: Fields, file: str | None) -> None:
    from fairgrant.cli.submitting import dry_run

    dry_run.show(fields, file, wants_json())
    _note_unused_items(fields)


def send(client: Client, fields: Fields, file: str | None) -> Job:
    try:
        job = client.submit(**fields)
    except Refused as error:
        if file is None or error.status not in (None, 422):
            raise
        raise Refused(f"{sweeps.source_name(file)}: {error.detail}") from None
    for warning in job.info["warnings"]:
        note(warning)
    _note_unused_items(fields)
    return job


def _note_unused_items(fields: Fields) -> None:
    may_read_variable = "FAIRGRANT_" in str([fields.get("command"), fields.get("script")])
    if "items" in fields and not uses_items(fields) and not may_read_variable:
        note("The command has no {item}, so its tasks learn their items only from $FAIRGRANT_ITEM.")
