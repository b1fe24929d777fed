"""`fairgrant tokens`."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from fairgrant.api import wording
from fairgrant.cli.shared.commands import command, group
from fairgrant.cli.shared.options import LONG_DURATION, connect
from fairgrant.cli.shared.output import finish_if_json, note, print_table, say

if TYPE_CHECKING:
    from fairgrant.api.views import NewToken, NewUser
    from fairgrant.client.client import Client

expiry_option = click.option(
    "--expires-in", type=LONG_DURATION, help="How long the token lasts, like 90d. [default: for ever]"
)
_user_option = click.option("--user", metavar="NAME", help="Whose token, if not yours. For admins.")


def hand_over(client: Client, secret: NewUser | NewToken, user: str) -> None:
    finish_if_json(secret)
    say(secret["token"])
    note(f"This token is shown only once. {user} gives it to `fairgrant login`, or as FAIRGRANT_TOKEN.")
    if client.ca_fingerprint:
        note(f"With it goes --ca-fingerprint {client.ca_fingerprint}")
    if expires_at := secret.get("expires_at"):
        note(f"It expires at {wording.local_time(str(expires_at))}.")


@group("fairgrant tokens --user ana")
@_user_option
@click.option("--all", "-a", "everyone", is_flag=True, help="List every user's. For admins.")
def tokens(user: str | None, everyone: bool) -> None:
    """List a user's tokens, or add and remove them."""
    client = connect()
    found = client.tokens(None if everyone else user or client.me()["name"])
    finish_if_json(found)
    rows = [
        [
            *(token["id"], token["user"], "built in" if token["built_in"] else token["label"], token["node"]),
            *(wording.local_time(token["created_at"]), _expiry(token["expires_at"])),
        ]
        for token in found
    ]
    headings = ["ID", "USER", "LABEL", "NODE", "CREATED", "EXPIRES"]
    print_table(headings, rows, right=["ID"], wrap=["LABEL"], optional=["CREATED"], empty="No tokens.")


def _expiry(moment: str | None) -> str:
    if moment is None:
        return "never"
    return "expired" if datetime.fromisoformat(moment) < datetime.now(UTC) else wording.local_time(moment)


@command(
    "fairgrant tokens add --user ana --label laptop --expires-in 90d",
    "fairgrant tokens add --node gpu1 > gpu1.token",
    under=tokens,
    name="add",
    json=True,
)
@_user_option
@click.option("--label", metavar="TEXT", help="What it is for.")
@expiry_option
@click.option("--node", metavar="NAME", help="Make an agent's token that serves this node alone. For admins.")
def add_token(user: str | None, label: str | None, expires_in: float | None, node: str | None) -> None:
    """Make another token, and print it."""
    client = connect()
    owner = user or ("agent" if node else client.me()["name"])
    token = client.add_token(owner, label=label, expires_in=expires_in, node=node)
    hand_over(client, token, node or owner)


@command("fairgrant tokens remove 4 --user ana", under=tokens, name="remove")
@click.argument("token_id", metavar="ID", type=click.IntRange(1))
@_user_option
def remove_token(token_id: int, user: str | None) -> None:
    """Revoke a token, by the id that `tokens` lists."""
    client = connect()
    owner = user or next((each["user"] for each in client.tokens() if each["id"] == token_id), None)
    client.remove_token(owner or client.me()["name"], token_id)
    note(f"Token {token_id} is revoked.")
