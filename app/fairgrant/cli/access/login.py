"""`fairgrant login` and `logout`."""

import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import click

from fairgrant.api import wording
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import EXISTING_FILE, fingerprint_option
from fairgrant.cli.shared.output import note, printable
from fairgrant.client.client import Client
from fairgrant.client.errors import Refused
from fairgrant.connection import local, tls

_TOKEN_BYTES = 4096


@command(
    "fairgrant login https://head:8470 --ca-fingerprint sha256:...",
    "fairgrant login https://head:8470 < token.txt",
    url=False,
)
@click.argument("url", required=False)
@click.option(
    "--ca-file",
    type=EXISTING_FILE,
    envvar=tls.CA_VARIABLE,
    help="The certificate of a private CA. Its path is stored too.",
)
@fingerprint_option
def login(url: str | None, ca_file: Path | None, ca_fingerprint: str | None) -> None:
    """Check a server's address and your token, and store them for later commands and for Python.

    It asks for the token without showing it, or reads it from standard input.
    """
    if local.is_in_task():
        raise Refused("a task cannot use a stored login; give it FAIRGRANT_URL and FAIRGRANT_TOKEN")
    urls = local.split_urls(url or _ask_for_url())
    if not urls:
        raise click.UsageError("no server is named; give the server's address, like https://head:8470")
    for each in urls:
        if each.lower().startswith("http:") and not local.is_loopback(each):
            note(f"Warning: {each} does not use TLS, so the token travels unencrypted.")
    url, token = ",".join(urls), _ask_for_token()
    target = local.find_server(
        url, token, "admin", str(ca_file.absolute()) if ca_file else None, ca_fingerprint
    )
    found = local.Login(url, token, target.ca_file or "", target.ca_fingerprint or "")
    with Client(url, token, ca_file=found.ca_file, ca_fingerprint=found.ca_fingerprint) as client:
        me = client.me()
    if me["role"] not in ("user", "admin"):
        raise Refused(f"this token has the role {me['role']}; log in with a user's or an admin's token")
    _store(found)
    note(f"Logged in to {found.url} as {me['name']}. The token is in {local.login_file()}.")
    if me["token_expires_at"]:
        note(f"It expires at {wording.local_time(me['token_expires_at'])}.")
    _tell_of_variables("comes before the login")


@command("fairgrant logout", url=False)
def logout() -> None:
    """Forget the stored address and token. The token stays valid: `tokens remove` revokes it."""
    if local.is_in_task():
        raise Refused("this runs inside a task, and tasks have no stored login to forget")
    try:
        local.login_file().unlink()
        note("Logged out.")
    except FileNotFoundError:
        note("No login is stored.")
    except OSError as error:
        raise Refused(f"cannot remove {local.login_file()}: {error.strerror}; check its folder") from None
    _tell_of_variables("still applies")


def _ask_for_url() -> str:
    known = os.environ.get("FAIRGRANT_URL")
    with suppress(ValueError):
        known = known or ((stored := local.stored_login()) and stored.url) or None
    if not sys.stdin.isatty():
        return known or ""
    return str(click.prompt("Server", default=known and printable(known), err=True))


def _ask_for_token() -> str:
    if sys.stdin.isatty():
        token: str = click.prompt("Token", hide_input=True, err=True)
    else:
        token = sys.stdin.buffer.read(_TOKEN_BYTES).decode("utf-8-sig", errors="replace")
    if len(token.split()) != 1 or not token.isascii():
        raise click.UsageError(
            "that is not a token; give the token alone, at the prompt or on standard input"
        )
    return token.strip()


def _store(found: local.Login) -> None:
    """Through a file that is private from its start, so that a failure leaves the last login whole."""
    path = local.login_file()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".login-", delete=False) as file:
            try:
                file.write(json.dumps(found._asdict(), indent=2) + "\n")
                file.flush()
                os.fsync(file.fileno())
                os.replace(file.name, path)
            finally:
                Path(file.name).unlink(missing_ok=True)
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}; check its folder's permissions") from None


def _tell_of_variables(effect: str) -> None:
    for name in ("FAIRGRANT_URL", "FAIRGRANT_TOKEN"):
        if os.environ.get(name):
            note(f"{name} is set in this shell, and {effect}.")
