"""Request bodies about running a cluster, and the addresses of webhooks."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from fairgrant.api import limits, units
from fairgrant.api.features.operations import Unlimited
from fairgrant.api.fields import Body, Count, Duration, Name

EVERYONE = "*"

_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"(?:[a-z0-9_][a-z0-9_.-]{0,252}|\[[0-9a-f:.]{2,45}\])(?::([1-9][0-9]{0,4}))?")


def _host(text: str) -> str:
    match = _HOST.fullmatch(text.strip().lower())
    if not match or int(match[1] or 0) > 65535:
        raise ValueError(f"{text!r:.80} is not a host; write it like hooks.example.org or 10.0.0.5:8000")
    return match[0]


def hosts_of(url: str) -> list[str]:
    """The entries of `webhook_hosts` that would allow this URL, the plainest first."""
    parts = urlsplit(url)
    name = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname or ""
    usual = _PORTS[parts.scheme]
    port = parts.port or usual
    return [name, f"{name}:{port}"] if port == usual else [f"{name}:{port}"]


def _webhook(url: str) -> str:
    # No more than a host and a port may precede the path, so that every parser reads the same host.
    match = re.fullmatch(r"https?://([^/?]*)[!-~]*", url, re.IGNORECASE)
    try:
        if match and match[1] == match[1].strip() and _host(match[1]) and hosts_of(url):
            return url
    except ValueError:
        pass
    raise ValueError("this is not a usable URL; write https://host/path in ASCII, with no space or user")


def _size_or_unlimited(value: object) -> object:
    return value if value == "unlimited" else units.parse_size(value)


Webhook = Annotated[str, Field(max_length=2000), AfterValidator(_webhook)]
Age = Annotated[Duration, Field(ge=1)]
_Size = Annotated[int | Unlimited, BeforeValidator(_size_or_unlimited, json_schema_input_type=int | str)]
_Whom = Name | Literal["*"]


class SettingsChange(Body):
    """What is not named stays, users in the two maps included. Null restores a default."""

    keep_jobs: Age | None = Field(default=None, description="From a job's end. By default, for ever.")
    keep_logs: Age | None = Field(default=None, description="By default, as long as their job.")
    keep_audit: Age | None = Field(default=None, description="By default, for ever.")
    max_waiting_jobs: dict[_Whom, Count | Unlimited | None] | None = Field(
        default=None, max_length=limits.NAMES_IN_A_LIST, description="* is everyone else but admins."
    )
    max_stored_bytes: dict[_Whom, _Size | None] | None = Field(
        default=None, max_length=limits.NAMES_IN_A_LIST, description="* is everyone else but admins."
    )
    webhook_hosts: list[Annotated[str, AfterValidator(_host)]] | None = Field(
        default=None, max_length=1000, description="HOST for its usual port, or HOST:PORT."
    )


class Pruning(Body):
    older_than: Duration = Field(description="From a job's end.")
    logs_only: bool = False
    dry_run: bool = False
