"""Request bodies about users."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from fairgrant.api.fields import Body, Duration, Name, Names, Title
from fairgrant.api.views import Role


def _account(text: str) -> str:
    if text.isdecimal() or not re.fullmatch(r"\w[\w.@+\\$-]{0,127}", text):
        raise ValueError(f"{text!r:.80} is not an account's name; give the one that `id -un` prints")
    if text == "root":
        raise ValueError(
            "no user can be mapped to root; make them an admin with no account, "
            "or start the agent with --trust-everyone"
        )
    return text


Account = Annotated[str, AfterValidator(_account)]


class UserSpec(Body):
    name: Name
    role: Role = "user"
    groups: Names = Field(default=[], description="The first is the primary group.")
    account: Account | None = Field(default=None, description="What their tasks run as on the nodes.")
    expires_in: Duration | None = Field(default=None, gt=0, description="The life of their first token.")


class UserChange(Body):
    role: Role | None = None
    groups: Names | None = None
    account: Account | None = Field(default=None, description="Null takes it away; left out, it stays.")


class TokenSpec(Body):
    label: Title | None = Field(default=None, description="What it is for.")
    expires_in: Duration | None = Field(default=None, gt=0, description="By default, never.")
    node: Name | None = Field(
        default=None, description="For an agent: it serves this node alone, and no other token serves it."
    )
