"""`fairgrant users`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from fairgrant.cli import words
from fairgrant.cli.options import LONG_DURATION, connect, json_option, split_names, url_option
from fairgrant.cli.output import note, print_items, print_json, print_table, say

if TYPE_CHECKING:
    from fairgrant.protocol.views import NewToken, NewUser, Role, UserInfo

_ROLE = click.Choice(["user", "admin", "agent"], case_sensitive=False)

_groups_option = click.option(
    "--group", "groups", metavar="GROUP,...", multiple=True, help="The first is the primary group."
)
_account_option = click.option(
    "--account", metavar="NAME", help="The account that their tasks run as, where an agent is root."
)
_expiry_option = click.option(
    "--expires-in",
    type=LONG_DURATION,
    help="How long the token lasts, like 90d. [default: for ever]",
)
_user_option = click.option("--user", metavar="NAME", help="Whose token, if not yours. For admins.")


@click.group(invoke_without_command=True)
@json_option
@url_option
@click.pass_context
def users(ctx: click.Context, as_json: bool) -> None:
    """List users, or manage them and their tokens.

    \b
    Examples:
      fairgrant users
      fairgrant users add ana --group bio
    """
    if ctx.invoked_subcommand:
        return
    found = connect().users()
    if as_json:
        print_items(found)
    else:
        _print_users(found)


def _print_users(found: list[UserInfo]) -> None:
    rows = [
        [
            user["name"],
            user["role"],
            ",".join(user["groups"]),
            user["account"],
            words.local_time(user["created_at"]),
        ]
        for user in found
    ]
    print_table(["NAME", "ROLE", "GROUPS", "ACCOUNT", "CREATED"], rows, wrap=["GROUPS"])


def _hand_over(secret: NewUser | NewToken, user: str, as_json: bool) -> None:
    if as_json:
        print_json(secret)
        return
    say(secret["token"])
    note(f"This token is shown only once. {user} gives it to `fairgrant login`, or as FAIRGRANT_TOKEN.")
    if expires_at := secret.get("expires_at"):
        note(f"It expires at {words.local_time(str(expires_at))}.")


@users.command()
@json_option
@url_option
def me(as_json: bool) -> None:
    """Say whose token is in use.

    \b
    Example:
      fairgrant users me
    """
    user = connect().me()
    if as_json:
        print_json(user)
    else:
        _print_users([user])


@users.command()
@click.argument("name")
@click.option("--role", type=_ROLE, default="user", show_default=True)
@_groups_option
@_account_option
@_expiry_option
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
    user = connect().add_user(
        name, role=role, groups=split_names(groups), account=account or None, expires_in=expires_in
    )
    _hand_over(user, name, as_json)


@users.command("set")
@click.argument("name")
@click.option("--role", type=_ROLE)
@_groups_option
@_account_option
@url_option
def set_user(name: str, role: Role | None, groups: Sequence[str], account: str | None) -> None:
    """Change a user's role or account, or replace their groups. An empty value takes those away.

    \b
    Examples:
      fairgrant users set ana --role admin
      fairgrant users set ana --account ana
      fairgrant users set ana --group ''
    """
    if not (role or groups) and account is None:
        raise click.UsageError("say what to change, with --role, --group or --account")
    _print_users(
        [connect().set_user(name, role=role, groups=split_names(groups) if groups else None, account=account)]
    )


@users.command()
@click.argument("name")
@url_option
def remove(name: str) -> None:
    """Remove a user and their tokens.

    \b
    Example:
      fairgrant users remove ana
    """
    connect().remove_user(name)
    note(f"User {name} is removed.")


@users.group("token", invoke_without_command=True)
@_user_option
@click.option("--all", "everyone", is_flag=True, help="List every user's. For admins.")
@json_option
@url_option
@click.pass_context
def tokens(ctx: click.Context, user: str | None, everyone: bool, as_json: bool) -> None:
    """List a user's tokens, or add and remove them.

    \b
    Example:
      fairgrant users token --user ana
    """
    if ctx.invoked_subcommand:
        ctx.default_map = {ctx.invoked_subcommand: {"user": user}}
        return
    client = connect()
    found = client.tokens(None if everyone else user or client.me()["name"])
    if as_json:
        print_items(found)
        return
    rows = [
        [
            *(token["id"], token["user"], "built in" if token["built_in"] else token["label"], token["node"]),
            *(words.local_time(token["created_at"]), _expiry(token["expires_at"])),
        ]
        for token in found
    ]
    headings = ["ID", "USER", "LABEL", "NODE", "CREATED", "EXPIRES"]
    print_table(headings, rows, right=["ID"], wrap=["LABEL"], optional=["CREATED"], empty="No tokens.")


def _expiry(moment: str | None) -> str:
    if moment is None:
        return "never"
    return "expired" if datetime.fromisoformat(moment) < datetime.now(UTC) else words.local_time(moment)


@tokens.command("add")
@_user_option
@click.option("--label", metavar="TEXT", help="What it is for.")
@_expiry_option
@click.option("--node", metavar="NAME", help="Make an agent's token that serves this node alone. For admins.")
@json_option
@url_option
def add_token(
    user: str | None, label: str | None, expires_in: float | None, node: str | None, as_json: bool
) -> None:
    """Make another token, and print it.

    \b
    Examples:
      fairgrant users token add --user ana --label laptop --expires-in 90d
      fairgrant users token add --node gpu1 > gpu1.token
    """
    client = connect()
    owner = user or ("agent" if node else client.me()["name"])
    token = client.add_token(owner, label=label, expires_in=expires_in, node=node)
    _hand_over(token, node or owner, as_json)


@tokens.command("remove")
@click.argument("token_id", metavar="ID", type=click.IntRange(1))
@_user_option
@url_option
def remove_token(token_id: int, user: str | None) -> None:
    """Revoke a token, by the id that `users token` lists.

    \b
    Example:
      fairgrant users token remove 4 --user ana
    """
    client = connect()
    owner = user or next((each["user"] for each in client.tokens() if each["id"] == token_id), None)
    client.remove_token(owner or client.me()["name"], token_id)
    note(f"Token {token_id} is revoked.")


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
