"""How agents and clients find a server: settings first, then the files of one on this account."""

import os
from pathlib import Path
from typing import Literal

DEFAULT_PORT = 8470
URL_FILE = "url"


def default_data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "fairgrant"


def token_file(data: Path, role: Literal["admin", "agent"]) -> Path:
    return data / f"{role}.token"


def find_server(
    url: str | None, token: str | None, role: Literal["admin", "agent"]
) -> tuple[list[str], str | None]:
    """The URLs to try in turn, and the token if one is known."""
    local_url = _read(default_data_folder() / URL_FILE) or f"http://127.0.0.1:{DEFAULT_PORT}"
    named = url or os.environ.get("FAIRGRANT_URL") or local_url
    urls = [_normalise(part) for part in named.split(",") if part.strip()]
    token = token or os.environ.get("FAIRGRANT_TOKEN")
    # The stored token goes to the server that stored it and to no other, and never from inside a task.
    is_local = [each.replace("//localhost:", "//127.0.0.1:") for each in urls] == [local_url]
    if not token and is_local and "FAIRGRANT_JOB" not in os.environ:
        token = _read(token_file(default_data_folder(), role))
    return urls, token.strip() if token else None


def _normalise(url: str) -> str:
    url = url.strip()
    return (url if "://" in url else f"http://{url}").rstrip("/")


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None
