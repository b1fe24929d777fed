"""What travels with a job from the process that submitted it."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from fairgrant.api import limits
from fairgrant.api.fields import Body, Title

Limit = Literal["as", "core", "cpu", "data", "fsize", "memlock", "nofile", "nproc", "rss", "stack"]


def _passable(env: dict[str, str]) -> dict[str, str]:
    """All in one pass, since every job from a shell has a hundred. No message may show a value."""
    names, values = "".join(env), "".join(env.values())
    if "=" in names or "" in env or re.search("[\0\ud800-\udfff]", names + values):
        raise ValueError("a variable has = in its name, a NUL, or text that is not UTF-8; unset it")
    if len(names) + len(values) > limits.COMMAND_BYTES:
        raise ValueError("your environment is past the limit of 1 MiB; use --no-inherit-env")
    return env


class Submitter(Body):
    """The command line and the Python client fill this in."""

    env: Annotated[dict[str, str], Field(max_length=10_000), AfterValidator(_passable)] = Field(
        default={}, description="Variables under the stages' own. Their values are never shown."
    )
    withheld: list[Title] = Field(
        default=[], max_length=10_000, description="Names of variables that were kept back as secrets."
    )
    umask: int | None = Field(default=None, ge=0, le=0o777, strict=True, description="For the tasks.")
    limits: dict[Limit, Annotated[int, Field(ge=-1, le=2**63 - 1, strict=True)]] = Field(
        default={}, description="Soft resource limits, with -1 for none."
    )
