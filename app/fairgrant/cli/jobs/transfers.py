"""`fairgrant fetch`, and the --ship of `submit` and `run`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any, Self

import click

from fairgrant.api.units import format_size
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import connect, job_argument
from fairgrant.cli.shared.output import counted, note, print_json, say, wants_json
from fairgrant.cli.shared.screen import Screen
from fairgrant.client.errors import Refused

if TYPE_CHECKING:
    from fairgrant import Client, Job


class _Meter:
    """A bar on a terminal, and elsewhere a line now and then."""

    def __init__(self, label: str) -> None:
        from fairgrant.client.shipping.progress import log_progress

        self.news = "nothing was new"
        self._label = label
        self._screen = Screen()
        self._tell = log_progress(label)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._screen.erase()
        logging.getLogger("fairgrant.client").removeHandler(self._screen)

    def __call__(self, moved: int, total: int) -> None:
        self.news = f"{format_size(moved) if moved else 'nothing'} was new"
        if self._screen.has_bar and total:
            self._screen.draw(self._label, moved / total, f"{format_size(moved)} of {format_size(total)}")
        else:
            self._tell(moved, total)


def shipped(client: Client, fields: dict[str, Any]) -> dict[str, Any]:
    """The fields, once any folder that they ask to ship has been sent."""
    from fairgrant.client.fields import asks_to_ship

    if not asks_to_ship(fields):
        return fields
    from fairgrant.client.shipping import upload

    with _Meter("Shipping") as meter:
        fields, info = upload.shipped(client._transport, fields, meter)
    if info:
        files, size = counted(info["files"], "file"), format_size(info["bytes"])
        note(f"Shipped {files} of {size}; {meter.news} to the server.")
    return fields


def has_outputs_to_fetch(job: Job) -> bool:
    is_shipped = any(stage["ship"] for stage in job.info["stages"])
    return is_shipped and bool(job._transport.items(f"/jobs/{job.id}/outputs", 1))


@command(
    "fairgrant run --ship --count 4 --output 'fits/{index}.csv' -- python fit.py {output}",
    "fairgrant fetch 7",
    json=True,
)
@job_argument
@click.option("--to", metavar="DIR", default=".", help="By default, the current folder.")
@click.option("--stage", metavar="NAME", help="Only this stage's outputs.")
@click.option("--task", "-t", type=click.IntRange(0), metavar="N", help="Only this task's output.")
@click.option("--overwrite", is_flag=True, help="Replace files that differ from the outputs.")
@click.option("--list", "only_list", is_flag=True, help="Print the outputs' paths, and download nothing.")
def fetch(
    job_id: int, to: str, stage: str | None, task: int | None, overwrite: bool, only_list: bool
) -> None:
    """Download the outputs of a job that was submitted with --ship, and print their paths.

    A job with no --output gets back the files that its tasks made or changed. Files that are already
    there are not downloaded again. If one differs, nothing is written.
    """
    job = connect().job(job_id)
    with _Meter("Fetching") as meter:
        if only_list:
            outputs = job.outputs(stage=stage, task=task)
        else:
            outputs = job.fetch(to, stage=stage, task=task, overwrite=overwrite, progress=meter)
    if wants_json():
        print_json({"items": outputs})
    else:
        for output in outputs:
            for each in output["entries"] if output["path"] == "." else [output]:
                say(each["path"])
    if outputs and not only_list:
        size = format_size(sum(output["bytes"] for output in outputs))
        note(f"Fetched {counted(len(outputs), 'output')} of {size}; {meter.news} here.")
    if job.state != "succeeded":
        standing = "is still " if not job.ended else "was " if job.state == "cancelled" else ""
        note(f"Job {job.id} {standing}{job.state}, so some outputs may be missing or unfinished.")
    if not (outputs or only_list):
        raise Refused(f"job {job.id} has no {'such ' if stage or task is not None else ''}outputs to fetch")
