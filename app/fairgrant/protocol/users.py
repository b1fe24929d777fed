"""Request bodies about users."""

from pydantic import Field

from fairgrant.protocol.fields import Body, Name, Names
from fairgrant.protocol.views import Role


class UserSpec(Body):
    name: Name
    role: Role = "user"
    groups: Names = Field(default=[], description="The first is the primary group.")


class UserChange(Body):
    role: Role | None = None
    groups: Names | None = None
