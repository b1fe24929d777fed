"""`fairgrant webhooks`."""

import click

from fairgrant.api import wording
from fairgrant.cli.shared.options import JOB, connect, json_option, url_option
from fairgrant.cli.shared.output import print_items, print_table


@click.command()
@click.argument("job_id", metavar="JOB", type=JOB)
@json_option
@url_option
def webhooks(job_id: int, as_json: bool) -> None:
    """Say what became of a job's webhooks. `fairgrant users webhook-secret` prints what signs them.

    \b
    Example:
      fairgrant webhooks 7
    """
    found = connect().job(job_id).webhooks()
    if as_json:
        print_items(found)
        return
    rows = [
        [
            *(wording.local_time(each["created_at"]), each["job_state"], each["state"], each["tries"]),
            *(each["next_try_at"] and wording.local_time(each["next_try_at"]), each["error"], each["url"]),
        ]
        for each in found
    ]
    print_table(
        ["ENDED", "AS", "STATE", "TRIES", "NEXT-TRY", "ERROR", "URL"],
        rows,
        right=["TRIES"],
        wrap=["ERROR", "URL"],
        optional=["URL", "ENDED"],
        empty=f"Job {job_id} has sent none. One goes when a job that has a --webhook ends.",
    )
