"""Request bodies of the driver routes."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fairgrant.api import limits
from fairgrant.api.fields import (
    Body,
    Duration,
    Environment,
    Hash,
    Labels,
    Name,
    Names,
    Priority,
    TaskSize,
    Text,
    Title,
    Webhook,
)
from fairgrant.api.jobs import check_command
from fairgrant.api.stages import Command
from fairgrant.api.submitter import Submitter

RequestId = Annotated[int, Field(ge=0, le=2**53, strict=True)]


class DriverSpec(Body):
    name: Title = "driver"
    queue: Title | None = None
    priority: Priority = 0
    webhook: Webhook | None = None
    submitter: Submitter | None = None
    ship: Hash | None = Field(
        default=None,
        description="A shipment's id. Each command that has no `cwd` runs in a copy of it.",
    )
    heartbeat_timeout: Duration = Field(
        default=60.0, ge=1, le=86_400, description="Silent for this long, the driver loses its grants."
    )


class SlotRequest(Body):
    """A wish for one slot."""

    id: RequestId = Field(description="Chosen by the driver. One that it has used before is ignored.")
    type: Name = Field(default="main", description="Requests of a type are counted together, as a stage.")
    resources: TaskSize = Field(default={"cpu": 1})
    require: Labels = Field(default={})
    prefer: Names = Field(default=[])
    prefer_wait: Duration = Field(default=3.0, le=3600)
    exclude: Names = Field(default=[])


class RequestChanges(Body):
    add: list[SlotRequest] = Field(default=[], max_length=limits.NAMES_IN_A_LIST)
    release: list[RequestId] = Field(
        default=[],
        max_length=limits.NAMES_IN_A_LIST,
        description="Cancels a waiting request, returns a grant, or acknowledges a revocation.",
    )


class HandBack(Body):
    replacement: RequestId = Field(description="The id of the new request, which excludes the grant's node.")


class RunSpec(Body):
    key: Title = Field(description="Chosen by the driver, so that a repeat starts nothing.")
    command: Command
    env: Environment = Field(default={})
    cwd: Text | None = None
    time_limit: Duration | None = Field(default=None, gt=0)
    grace: Duration = 10.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_command(self.command, self.env, self.cwd)
        return self


class DriverEnd(Body):
    state: Literal["succeeded", "failed", "cancelled"] = "succeeded"
