"""The body of POST /jobs/cancel and POST /jobs/retry."""

from typing import Self

from pydantic import Field, model_validator

from fairgrant.api import limits
from fairgrant.api.fields import Body, Id, Name, Title
from fairgrant.api.views import JobState


class Selection(Body):
    """The jobs that match every filter, as in GET /jobs."""

    id: list[Id] | None = Field(default=None, min_length=1, max_length=limits.NAMES_IN_A_LIST)
    state: list[JobState] | None = Field(default=None, min_length=1, max_length=20)
    queue: Title | None = Field(default=None, description="With those below it.")
    owner: Name | None = None
    search: Title | None = Field(default=None, description="In the name.")
    all: bool = Field(default=False, strict=True, description="Needed when there is no filter.")
    up_to: Id | None = Field(default=None, description="Spare newer jobs, such as those since a dry run.")
    dry_run: bool = Field(default=False, description="Only say which jobs would change.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.search and self.search.isspace():
            raise ValueError("search: this is blank; give part of a name")
        if not (self.id or self.state or self.queue or self.owner or self.search or self.all):
            raise ValueError("all: there is no filter; give one, or set this to mean every job")
        return self
