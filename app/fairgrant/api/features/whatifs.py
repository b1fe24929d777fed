"""The body of POST /whatifs."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from fairgrant.api import limits
from fairgrant.api.fields import Amounts, Body, Labels, Names
from fairgrant.api.queues import Configuration, QueuePath

NodeCount = Annotated[int, Field(ge=0, le=10_000, strict=True)]


class NewNodes(Body):
    count: NodeCount = 1
    resources: Amounts | None = Field(default=None, description="By default, the most common node's.")
    labels: Labels | None = Field(default=None, description="By default, that node's if its size is used.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.resources or {}).get("gpu", 0) not in range(1025):
            raise ValueError("resources: a node has a whole number of GPUs, up to 1,024")
        return self


class WhatIfSpec(Body):
    """A period, and what to change in it. With no change, the replay shows only how faithful it is."""

    since: datetime | None = Field(default=None, description="By default, a day before `until`.")
    until: datetime | None = Field(default=None, description="By default, now.")
    configuration: Configuration | None = Field(default=None, description="In place of the queues of then.")
    queues: dict[QueuePath, dict[str, Any]] = Field(
        default={}, max_length=limits.QUEUES, description="Settings to change, as for PATCH /queues/{path}."
    )
    add_nodes: NodeCount | Annotated[list[NewNodes], Field(max_length=10)] = 0
    remove_nodes: NodeCount | Names = Field(
        default=0, description="Names, or so many of the most common size."
    )
    speculate: bool | None = Field(default=None, description="For every stage that could have copies.")
