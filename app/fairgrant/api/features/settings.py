"""Request bodies about running a cluster."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from fairgrant.api import limits, units
from fairgrant.api.features.operations import Unlimited
from fairgrant.api.fields import Body, Count, Duration, Name, WebhookHost

EVERYONE = "*"


def _size_or_unlimited(value: object) -> object:
    return value if value == "unlimited" else units.parse_size(value)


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
    webhook_hosts: list[WebhookHost] | None = Field(
        default=None, max_length=1000, description="HOST for its usual port, or HOST:PORT."
    )


class Pruning(Body):
    older_than: Duration = Field(description="From a job's end.")
    logs_only: bool = False
    dry_run: bool = False
