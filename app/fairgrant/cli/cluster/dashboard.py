"""`fairgrant dashboard` and `fairgrant history`."""

from datetime import datetime
from typing import Literal

import click

from fairgrant.api import wording
from fairgrant.api.units import format_amount, format_queue
from fairgrant.cli.shared.options import MOMENT, connect, json_option, url_option
from fairgrant.cli.shared.output import print_items, print_table, say


@click.command()
@click.option("--open", "launch", is_flag=True, help="Open it in a browser too.")
@url_option
def dashboard(launch: bool) -> None:
    """Print a link that signs you in to the dashboard, once and within 10 minutes.

    \b
    Example:
      fairgrant dashboard --open
    """
    link = connect().sign_in_link()
    say(link)
    if launch:
        click.launch(link)


@click.command()
@click.option(
    "--since", type=MOMENT, help="A date, a time, or how long ago; 1h by default. Longer is coarser."
)
@click.option(
    "--by",
    type=click.Choice(["queue", "user"], case_sensitive=False),
    help="List use against fair share instead.",
)
@click.option("--resource", metavar="NAME", default="cpu", show_default=True, help="The one to list.")
@json_option
@url_option
def history(
    since: datetime | None, by: Literal["queue", "user"] | None, resource: str, as_json: bool
) -> None:
    """List use, waiting work and the fairness index over time, oldest first.

    \b
    Examples:
      fairgrant history --since 1d
      fairgrant history --by queue --resource gpu
    """
    resource = resource.strip().lower()

    def amount(value: float) -> str:
        return format_amount(resource, round(value, 1))

    if by:
        shares = connect().share_history(by=by, resource=resource, since=since)
        if as_json:
            return print_items(shares)
        rows = [
            [
                wording.local_time(point["at"]),
                format_queue(name) if by == "queue" else name,
                amount(used),
                amount(point["fair_share"][name]),
            ]
            for point in shares
            for name, used in sorted(point["used"].items())
        ]
        return print_table(["TIME", by.upper(), "USED", "FAIR SHARE"], rows)
    points = connect().history(since=since)
    if as_json:
        return print_items(points)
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
