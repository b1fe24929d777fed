"""Request bodies about users."""

from pydantic import Field

from fairgrant.protocol.fields import Body, Duration, Name, Names, Title
from fairgrant.protocol.views import Role


class UserSpec(Body):
    name: Name
    role: Role = "user"
    groups: Names = Field(default=[], description="The first is the primary group.")
    expires_in: Duration | None = Field(default=None, gt=0, description="The life of their first token.")


class UserChange(Body):
    role: Role | None = None
    groups: Names | None = None


class TokenSpec(Body):
    label: Title | None = Field(default=None, description="What it is for.")
    expires_in: Duration | None = Field(default=None, gt=0, description="By default, never.")
    node: Name | None = Field(
        default=None, description="For an agent: it serves this node alone, and no other token serves it."
    )
