"""`fairgrant dashboard` and `fairgrant history`."""

from datetime import datetime
from typing import Literal

import click

from fairgrant.api import wording
from fairgrant.api.units import format_amount, format_queue
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import MOMENT, choice, connect
from fairgrant.cli.shared.output import finish_if_json, print_table, say


@command("fairgrant dashboard --open")
@click.option("--open", "launch", is_flag=True, help="Open it in a browser too.")
def dashboard(launch: bool) -> None:
    """Print a link that signs you in to the dashboard, once and within 10 minutes."""
    link = connect().sign_in_link()
    say(link)
    if launch:
        click.launch(link)


@command("fairgrant history --since 1d", "fairgrant history --by queue --resource gpu", json=True)
@click.option(
    "--since", type=MOMENT, help="A date, a time, or how long ago; 1h by default. Longer is coarser."
)
@click.option("--by", type=choice("queue", "user"), help="List use against fair share instead.")
@click.option("--resource", metavar="NAME", default="cpu", show_default=True, help="The one to list.")
def history(since: datetime | None, by: Literal["queue", "user"] | None, resource: str) -> None:
    """List use, waiting work and the fairness index over time, oldest first."""
    resource = resource.strip().lower()

    def amount(value: float) -> str:
        return format_amount(resource, round(value, 1))

    if by:
        shares = connect().share_history(by=by, resource=resource, since=since)
        finish_if_json(shares)
        named = format_queue if by == "queue" else str
        rows = [
            [wording.local_time(point["at"]), named(name), amount(used), amount(point["fair_share"][name])]
            for point in shares
            for name, used in sorted(point["used"].items())
        ]
        return print_table(["TIME", by.upper(), "USED", "FAIR SHARE"], rows)
    points = connect().history(since=since)
    finish_if_json(points)
    rows = [
        [
            wording.local_time(point["at"]),
            f"{amount(point['used'].get(resource, 0))} of {amount(point['capacity'].get(resource, 0))}",
            *(f"{value:,.1f}" for value in (point["running"], point["waiting"], point["starts_per_second"])),
            "" if point["fairness_index"] is None else f"{point['fairness_index']:.2f}",
        ]
        for point in points
    ]
    return print_table(["TIME", resource.upper(), "RUNNING", "WAITING", "STARTS/S", "FAIRNESS"], rows)
