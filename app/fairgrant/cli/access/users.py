"""`fairgrant users`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from fairgrant.api import wording
from fairgrant.cli.access.tokens import expiry_option, hand_over
from fairgrant.cli.shared.commands import command, group
from fairgrant.cli.shared.options import choice, connect, split_names
from fairgrant.cli.shared.output import finish_if_json, note, print_table, say

if TYPE_CHECKING:
    from fairgrant.api.views import Role, UserInfo

_ROLE = choice("user", "admin", "agent")

_groups_option = click.option(
    "--group", "groups", metavar="GROUP,...", multiple=True, help="The first is the primary group."
)
_account_option = click.option(
    "--account", metavar="NAME", help="The account that their tasks run as, where an agent is root."
)


@group("fairgrant users", "fairgrant users add ana --group bio")
def users() -> None:
    """List users, or add, change and remove them."""
    found = connect().users()
    finish_if_json(found)
    _print_users(found)


def _print_users(found: list[UserInfo]) -> None:
    rows = [
        [it["name"], it["role"], ",".join(it["groups"]), it["account"], wording.local_time(it["created_at"])]
        for it in found
    ]
    print_table(["NAME", "ROLE", "GROUPS", "ACCOUNT", "CREATED"], rows, wrap=["GROUPS"])


@command("fairgrant users me", under=users, json=True)
def me() -> None:
    """Say whose token is in use."""
    finish_if_json(user := connect().me())
    _print_users([user])


@command("fairgrant users add ana --group bio,ml > ana.token", under=users, json=True)
@click.argument("name")
@click.option("--role", type=_ROLE, default="user", show_default=True)
@_groups_option
@_account_option
@expiry_option
def add(name: str, role: Role, groups: Sequence[str], account: str | None, expires_in: float | None) -> None:
    """Add a user, and print their token."""
    client = connect()
    user = client.add_user(
        name, role=role, groups=split_names(groups), account=account or None, expires_in=expires_in
    )
    hand_over(client, user, name)


@command(
    "fairgrant users set ana --role admin",
    "fairgrant users set ana --account ana",
    "fairgrant users set ana --group ''",
    under=users,
    name="set",
    json=True,
)
@click.argument("name")
@click.option("--role", type=_ROLE)
@_groups_option
@_account_option
def set_user(name: str, role: Role | None, groups: Sequence[str], account: str | None) -> None:
    """Change a user's role or account, or replace their groups. An empty value takes those away."""
    changes: dict[str, object] = {"role": role} if role else {}
    if groups:
        changes["groups"] = split_names(groups)
    if account is not None:
        changes["account"] = account or None
    if not changes:
        raise click.UsageError("no change is given; say what to change, with --role, --group or --account")
    finish_if_json(user := connect().set_user(name, **changes))
    _print_users([user])


@command("fairgrant users remove ana", under=users)
@click.argument("name")
def remove(name: str) -> None:
    """Remove a user, with their tokens, limits and places in queues' lists. Their live jobs are cancelled."""
    cancelled = connect().remove_user(name)
    note(f"User {name} is removed.")
    if cancelled:
        note(f"Their live jobs are cancelled: {', '.join(map(str, cancelled))}.")


@command("fairgrant users webhook-secret > receiver.secret", under=users, name="webhook-secret")
@click.option("--user", metavar="NAME", help="Whose secret, if not yours. For admins.")
@click.option("--renew", is_flag=True, help="Replace it first.")
def webhook_secret(user: str | None, renew: bool) -> None:
    """Print the secret that signs your jobs' webhooks."""
    client = connect()
    say(client.webhook_secret(user or client.me()["name"], renew=renew))
