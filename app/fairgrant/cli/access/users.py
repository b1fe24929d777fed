"""`fairgrant users`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from fairgrant.api import wording
from fairgrant.cli.access.tokens import expiry_option, hand_over
from fairgrant.cli.shared.options import connect, has_subcommand, json_option, split_names, url_option
from fairgrant.cli.shared.output import note, print_items, print_json, print_table, say

if TYPE_CHECKING:
    from fairgrant.api.views import Role, UserInfo

_ROLE = click.Choice(["user", "admin", "agent"], case_sensitive=False)

_groups_option = click.option(
    "--group", "groups", metavar="GROUP,...", multiple=True, help="The first is the primary group."
)
_account_option = click.option(
    "--account", metavar="NAME", help="The account that their tasks run as, where an agent is root."
)


@click.group(invoke_without_command=True)
@json_option
@url_option
def users(as_json: bool) -> None:
    """List users, or add, change and remove them.

    \b
    Examples:
      fairgrant users
      fairgrant users add ana --group bio
    """
    if has_subcommand(as_json):
        return
    found = connect().users()
    if as_json:
        print_items(found)
    else:
        _print_users(found)


def _print_user(user: UserInfo, as_json: bool) -> None:
    if as_json:
        print_json(user)
    else:
        _print_users([user])


def _print_users(found: list[UserInfo]) -> None:
    rows = [
        [
            user["name"],
            user["role"],
            ",".join(user["groups"]),
            user["account"],
            wording.local_time(user["created_at"]),
        ]
        for user in found
    ]
    print_table(["NAME", "ROLE", "GROUPS", "ACCOUNT", "CREATED"], rows, wrap=["GROUPS"])


@users.command()
@json_option
@url_option
def me(as_json: bool) -> None:
    """Say whose token is in use.

    \b
    Example:
      fairgrant users me
    """
    _print_user(connect().me(), as_json)


@users.command()
@click.argument("name")
@click.option("--role", type=_ROLE, default="user", show_default=True)
@_groups_option
@_account_option
@expiry_option
@json_option
@url_option
def add(
    name: str, role: Role, groups: Sequence[str], account: str | None, expires_in: float | None, as_json: bool
) -> None:
    """Add a user, and print their token.

    \b
    Example:
      fairgrant users add ana --group bio,ml > ana.token
    """
    client = connect()
    user = client.add_user(
        name, role=role, groups=split_names(groups), account=account or None, expires_in=expires_in
    )
    hand_over(client, user, name, as_json)


@users.command("set")
@click.argument("name")
@click.option("--role", type=_ROLE)
@_groups_option
@_account_option
@json_option
@url_option
def set_user(name: str, role: Role | None, groups: Sequence[str], account: str | None, as_json: bool) -> None:
    """Change a user's role or account, or replace their groups. An empty value takes those away.

    \b
    Examples:
      fairgrant users set ana --role admin
      fairgrant users set ana --account ana
      fairgrant users set ana --group ''
    """
    changes: dict[str, object] = {"role": role} if role else {}
    if groups:
        changes["groups"] = split_names(groups)
    if account is not None:
        changes["account"] = account or None
    if not changes:
        raise click.UsageError("say what to change, with --role, --group or --account")
    _print_user(connect().set_user(name, **changes), as_json)


@users.command()
@click.argument("name")
@url_option
def remove(name: str) -> None:
    """Remove a user, with their tokens, limits and places in queues' lists. Their live jobs are cancelled.

    \b
    Example:
      fairgrant users remove ana
    """
    cancelled = connect().remove_user(name)
    note(f"User {name} is removed.")
    if cancelled:
        note(f"Their live jobs are cancelled: {', '.join(map(str, cancelled))}.")


@users.command("webhook-secret")
@click.option("--user", metavar="NAME", help="Whose secret, if not yours. For admins.")
@click.option("--renew", is_flag=True, help="Replace it first.")
@url_option
def webhook_secret(user: str | None, renew: bool) -> None:
    """Print the secret that signs your jobs' webhooks.

    \b
    Example:
      fairgrant users webhook-secret > receiver.secret
    """
    client = connect()
    say(client.webhook_secret(user or client.me()["name"], renew=renew))
