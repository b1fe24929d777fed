"""`fairgrant settings`, `limits` and `audit`."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from fairgrant.api import units, wording
from fairgrant.cli.shared.commands import command, group
from fairgrant.cli.shared.options import Parsed, connect, limit_option, split_names
from fairgrant.cli.shared.output import finish_if_json, print_limited, print_table

if TYPE_CHECKING:
    from fairgrant.api.features.operations import AuditEntry, SettingsInfo


def _keep(text: str) -> float | str:
    is_forever = text.strip().lower().replace(" ", "") == "forever"
    return "forever" if is_forever else units.parse_long_duration(text)


def _count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise ValueError(f"{text!r:.60} is not a count; give a whole number, unlimited or default")
    return int(text)


def _limit(name: str, parse: Callable[[str], int]) -> Parsed:
    def read(text: str) -> tuple[str, int | str | None]:
        user, _, value = (part.strip() for part in text.rpartition("="))
        named = {"unlimited": "unlimited", "default": None}
        return user or "*", named[value.lower()] if value.lower() in named else parse(value)

    return Parsed(f"[user=]{name}", read)


_KEEP = Parsed("duration", _keep)


@group("fairgrant settings", "fairgrant settings set --keep-jobs 90d --max-stored-bytes 10G")
def settings() -> None:
    """Show or change retention, users' limits and the hosts for webhooks."""
    _print_settings(connect().settings())


def _print_settings(found: SettingsInfo) -> None:
    finish_if_json(found)

    def span(seconds: float | None, otherwise: str = "forever") -> str:
        return units.format_duration(seconds) if seconds else otherwise

    def by_user(limits: dict[str, Any], show: Callable[[int], str]) -> str:
        shown = {user: limit if limit == "unlimited" else show(limit) for user, limit in limits.items()}
        return ", ".join(text if user == "*" else f"{user}={text}" for user, text in shown.items())

    rows = [
        ["keep_jobs", span(found["keep_jobs"])],
        ["keep_logs", span(found["keep_logs"], "as long as their job")],
        ["keep_audit", span(found["keep_audit"])],
        ["max_waiting_jobs", by_user(found["max_waiting_jobs"], str)],
        ["max_stored_bytes", by_user(found["max_stored_bytes"], units.format_size)],
        ["webhook_hosts", ", ".join(found["webhook_hosts"])],
    ]
    print_table(["SETTING", "VALUE"], rows, wrap=["VALUE"])


@command(
    "fairgrant settings set --keep-jobs 90d --keep-logs 14d",
    "fairgrant settings set --max-stored-bytes 10G --max-stored-bytes ana=1T",
    "fairgrant settings set --allow-webhook hooks.example.org",
    under=settings,
    name="set",
    json=True,
)
@click.option("--keep-jobs", type=_KEEP, help="Prune jobs this long after their end, or keep them forever.")
@click.option("--keep-logs", type=_KEEP, help="Prune their logs sooner.")
@click.option("--keep-audit", type=_KEEP, help="Prune the audit's entries.")
@click.option(
    "--max-waiting-jobs",
    type=_limit("n", _count),
    multiple=True,
    help="For one user, or else for all but admins. Also unlimited or default. Repeatable.",
)
@click.option(
    "--max-stored-bytes",
    type=_limit("size", units.parse_size),
    multiple=True,
    help="The same, for jobs and logs.",
)
@click.option(
    "--allow-webhook", metavar="HOST[:PORT]", multiple=True, help="Let webhooks go there. Repeatable."
)
@click.option("--forbid-webhook", metavar="HOST[:PORT]", multiple=True, help="Undo that. Repeatable.")
def set_settings(allow_webhook: Sequence[str], forbid_webhook: Sequence[str], **given: Any) -> None:
    """Change the settings that are named. They hold at once, and through restarts."""
    changes: dict[str, Any] = {
        name: dict(value) if isinstance(value, tuple) else None if value == "forever" else value
        for name, value in given.items()
        if value not in (None, ())
    }
    if not (changes or allow_webhook or forbid_webhook):
        raise click.UsageError("no change is given; --help lists the settings")
    client = connect()
    if allow_webhook or forbid_webhook:
        hosts = client.settings()["webhook_hosts"]
        forbidden = {host.lower() for host in split_names(forbid_webhook)}
        if unknown := forbidden.difference(hosts):
            host = min(unknown)
            raise click.UsageError(f"{host!r:.80} is not among the hosts; `fairgrant settings` lists them")
        changes["webhook_hosts"] = [it for it in hosts if it not in forbidden] + split_names(allow_webhook)
    _print_settings(client.set_settings(**changes))


@command("fairgrant limits", json=True)
def limits() -> None:
    """List waiting jobs and stored bytes beside their limits: yours, or everyone's for an admin."""
    found = connect().limits()
    finish_if_json(found)
    figures = ["WAITING", "MAX-WAITING", "STORED", "MAX-STORED"]
    rows = [
        [
            *(each["user"], each["waiting_jobs"], each["max_waiting_jobs"]),
            units.format_size(each["stored_bytes"]),
            None if each["max_stored_bytes"] is None else units.format_size(each["max_stored_bytes"]),
        ]
        for each in found
    ]
    print_table(["USER", *figures], rows, right=figures)


@command("fairgrant audit --action queue -n 20", json=True)
@click.option("--user", metavar="NAME", help="Only changes by this admin.")
@click.option("--action", metavar="ACTION", help="Like queue.set, or queue for all of them.")
@click.option("--subject", metavar="NAME", help="Only changes to this queue, node, user or job.")
@limit_option
def audit(limit: int | None, **filters: str | None) -> None:
    """List what admins have changed, newest first."""
    print_limited(lambda most: connect().audit(limit=most, **filters), limit, _print_audit)


def _print_audit(entries: list[AuditEntry]) -> None:
    def row(it: AuditEntry) -> list[object]:
        detail = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in it["detail"].items())
        when = wording.local_time(it["at"])
        return [when, it["user"], it["address"], it["action"], it["subject"], " ".join(detail)]

    headings = ["WHEN", "USER", "FROM", "ACTION", "SUBJECT", "DETAIL"]
    print_table(headings, map(row, entries), wrap=["DETAIL"], optional=["FROM"], empty="No changes.")
