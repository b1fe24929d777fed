"""How agents and clients find a server: settings, then a client's login, then the one on this account."""

import json
import os
import pwd
from pathlib import Path
from typing import Literal, NamedTuple

DEFAULT_PORT = 8470
URL_FILE = "url"


class Login(NamedTuple):
    url: str  # one, or several with commas
    token: str
    ca_file: str = ""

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
        return Login(stored["url"].strip(), stored["token"].strip(), (stored.get("ca_file") or "").strip())
    except OSError as error:
        raise ValueError(f"cannot read {path} ({error.strerror}); run `fairgrant login` again") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"{path} is damaged; run `fairgrant login` again, or `fairgrant logout`") from None


def find_server(
    url: str | None, token: str | None, role: Literal["admin", "agent"]
) -> tuple[list[str], str | None]:
    """The URLs to try in turn, and the token if one is known. Raises ValueError for a damaged login."""
    url = url or os.environ.get("FAIRGRANT_URL")
    token = token or os.environ.get("FAIRGRANT_TOKEN")
    login = stored_login() if role == "admin" and not (url and token) else None
    local_url = _read(default_data_folder() / URL_FILE) or f"http://127.0.0.1:{DEFAULT_PORT}"
    urls = split_urls(url or (login.url if login else local_url))
    # A stored token goes to the server that it was stored for and to no other, and never from inside a task.
    if not token and login and login.covers(urls):
        token = login.token
    is_local = [each.replace("//localhost:", "//127.0.0.1:") for each in urls] == [local_url]
    if not token and is_local and not is_in_task():
        token = _read(token_file(default_data_folder(), role))
    return urls, token.strip() if token else None


def stored_ca_file(urls: list[str]) -> str | None:
    try:
        login = stored_login()
    except ValueError:
        return None  # `find_server` reports it, if the login is needed.
    return login.ca_file if login and login.covers(urls) else None


def split_urls(named: str) -> list[str]:
    parts = filter(None, map(str.strip, named.split(",")))
    pairs = ((part if "://" in part else f"http://{part}").split("://", 1) for part in parts)
    return [f"{scheme}://{rest.rstrip('/')}" for scheme, rest in pairs]


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None
