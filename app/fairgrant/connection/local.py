"""How agents and clients find a server: settings, then a client's login, then the one on this account."""

import ipaddress
import json
import os
import pwd
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

DEFAULT_PORT = 8470
URL_FILE = "url"
FINGERPRINT_FILE = "ca.fingerprint"


class Target(NamedTuple):
    urls: list[str]
    token: str | None
    ca_file: str | None = None
    ca_fingerprint: str | None = None
    # Whether a server without TLS must prove itself first, and if so whether a tunnel may lie in between.
    proof: Literal["direct", "tunnelled"] | None = None


class Login(NamedTuple):
    url: str  # one, or several with commas
    token: str
    ca_file: str = ""
    ca_fingerprint: str = ""

    def covers(self, urls: list[str]) -> bool:
        return set(urls) <= set(split_urls(self.url))


def default_data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "fairgrant"


def login_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "fairgrant/login.json"


def token_file(data: Path, role: Literal["admin", "agent"]) -> Path:
    return data / f"{role}.token"


def own_account() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # as in a container
        return str(os.geteuid())


def is_in_task() -> bool:
    return "FAIRGRANT_JOB" in os.environ


def stored_login() -> Login | None:
    """None inside a task, which may be running another user's command on this account."""
    path = login_file()
    try:
        if is_in_task() or not os.path.exists(path):
            return None
        stored = json.loads(path.read_bytes())
        trusted = ((stored.get(name) or "").strip() for name in ("ca_file", "ca_fingerprint"))
        return Login(stored["url"].strip(), stored["token"].strip(), *trusted)
    except OSError as error:
        raise ValueError(f"cannot read {path} ({error.strerror}); run `fairgrant login` again") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"{path} is damaged; run `fairgrant login` again, or `fairgrant logout`") from None


def find_server(
    url: str | None,
    token: str | None,
    role: Literal["admin", "agent"],
    ca_file: str | None = None,
    ca_fingerprint: str | None = None,
) -> Target:
    """Fill in what is not given. Raises ValueError for a damaged login."""
    url = url or os.environ.get("FAIRGRANT_URL")
    token = token or os.environ.get("FAIRGRANT_TOKEN")
    try:
        login = stored_login() if role == "admin" else None
    except ValueError:
        if not (url and token):
            raise
        login = None
    data = default_data_folder()
    local_url = _read(data / URL_FILE) or f"http://127.0.0.1:{DEFAULT_PORT}"
    urls = split_urls(url or (login.url if login else local_url))
    is_local = [each.replace("//localhost:", "//127.0.0.1:") for each in urls] == [local_url]
    login = login if login and login.covers(urls) else None
    choices = (
        (ca_file, ca_fingerprint),
        (os.environ.get("FAIRGRANT_CA_FILE"), os.environ.get("FAIRGRANT_CA_FINGERPRINT")),
        (login.ca_file, login.ca_fingerprint) if login else (None, None),
        (None, _read(data / FINGERPRINT_FILE) if is_local else None),
    )
    trusted = next(filter(any, choices), (None, None))
    if token:
        return Target(urls, token.strip(), *trusted)
    # A stored token goes to the server that it was stored for and to no other, and never from inside a task.
    if login:
        return Target(urls, login.token, *trusted, "tunnelled" if any(map(is_loopback, urls)) else None)
    token = _read(token_file(data, role)) if is_local and not is_in_task() else None
    return Target(urls, token, *trusted, "direct")


def split_urls(named: str) -> list[str]:
    """An address with no scheme gets the one that a server there has by default."""
    urls = []
    for part in filter(None, map(str.strip, named.split(","))):
        scheme, _, rest = part.partition("://") if "://" in part else ("", "", part)
        urls.append(f"{scheme or ('http' if is_loopback(f'//{rest}') else 'https')}://{rest.rstrip('/')}")
    return urls


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None
