"""The bodies that a gang's members send."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from fairgrant.api.features import gangs
from fairgrant.api.fields import Body, Count, Duration, Name, Text, Title


def _small(value: gangs.Value) -> gangs.Value:
    if gangs.size_of(value) > gangs.VALUE_BYTES or len(value["text"]) > 2 * gangs.VALUE_BYTES:
        raise ValueError(
            f"this is past the limit of {gangs.VALUE_BYTES // 1024} KiB; use the framework or a file"
        )
    return value


class FromMember(Body):
    stage: Name
    attempt: Count = Field(description="The incarnation: the number of the member's attempt.")
    rank: Count


class Abort(FromMember):
    message: Text = Field(min_length=1, max_length=1000)


class InStep(FromMember):
    channel: Name = "default"
    step: int = Field(ge=0, le=2**53, strict=True)


class Call(InStep):
    operation: gangs.Operation
    number: Count = Field(
        default=0, description="Which of the step's collectives, or of the messages with this peer and key."
    )
    peer: Count | None = Field(default=None, description="The root, the receiver or the sender.")
    key: Title = Field(default="default", description="For `send` and `recv`.")
    reduction: gangs.Reduction = Field(default="sum", description="Checked here, and applied by each member.")
    value: Annotated[gangs.Value, AfterValidator(_small)] | None = None
    timeout: Duration = Field(default=1800.0, description="Abort the gang after waiting this long.")
    waited: Duration = Field(default=0.0, description="How much of it earlier tries of this call used.")

    @property
    def posts(self) -> bool:
        return self.peer == self.rank if self.operation == "broadcast" else self.operation != "recv"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.peer is None) == (self.operation in ("broadcast", "send", "recv")):
            raise ValueError("peer: give one for broadcast, send and recv, and for no other")
        if (self.value is None) == (self.posts and self.operation != "barrier"):
            raise ValueError("value: give one, but not for barrier, recv, or a broadcast from another rank")
        return self
