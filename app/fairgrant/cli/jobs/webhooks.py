"""`fairgrant webhooks`."""

from fairgrant.api import wording
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import connect, job_argument
from fairgrant.cli.shared.output import finish_if_json, print_table


@command("fairgrant webhooks 7", json=True)
@job_argument
def webhooks(job_id: int) -> None:
    """Say what became of a job's webhooks. `fairgrant users webhook-secret` prints what signs them."""
    found = connect().job(job_id).webhooks()
    finish_if_json(found)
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
