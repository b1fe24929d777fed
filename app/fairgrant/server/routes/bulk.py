"""Cancelling and retrying every job that matches a filter."""

import asyncio
from collections.abc import Sequence
from typing import Literal, Self

from fastapi import APIRouter
from pydantic import Field, model_validator
from sqlalchemy import RowMapping

from fairgrant.api import limits
from fairgrant.api.fields import Body, Id, Name, Title
from fairgrant.api.views import BulkResult, JobState
from fairgrant.core import commands
from fairgrant.server.auth.accounts import Accounts, Caller
from fairgrant.server.hooks import Hooks
from fairgrant.server.http.parameters import Person, named_queue
from fairgrant.server.loop import Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem
from fairgrant.server.routes.jobs import change, may_control, reopen
from fairgrant.server.sql import Sql
from fairgrant.store.reading import jobs

Action = Literal["cancel", "retry"]

# Half of one of the loop's batches, so that agents' reports get in between.
_AT_ONCE = 128

router = APIRouter(prefix="/jobs", tags=["jobs"])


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


@router.post("/cancel")
async def cancel_jobs(
    loop: Use[Loop],
    sql: Use[Sql],
    hooks: Use[Hooks],
    accounts: Use[Accounts],
    caller: Person,
    selection: Selection,
) -> BulkResult:
    """Stop the live jobs that match, of those that the caller may change."""
    return await _select(loop, sql, hooks, accounts, caller, "cancel", selection)


@router.post("/retry")
async def retry_jobs(
    loop: Use[Loop],
    sql: Use[Sql],
    hooks: Use[Hooks],
    accounts: Use[Accounts],
    caller: Person,
    selection: Selection,
) -> BulkResult:
    """Reopen the jobs that match and have failed or cancelled tasks, of those that the caller may change."""
    return await _select(loop, sql, hooks, accounts, caller, "retry", selection)


async def _select(
    loop: Loop, sql: Sql, hooks: Hooks, accounts: Accounts, caller: Caller, action: Action, wanted: Selection
) -> BulkResult:
    conditions = jobs.matching(
        wanted.state or (), named_queue(wanted.queue), wanted.owner, wanted.search, wanted.id or ()
    )
    rows = await sql.read(jobs.changeable, action, conditions, wanted.up_to)
    return await change_all(loop, hooks, accounts, caller, action, rows, wanted.dry_run)


async def change_all(
    loop: Loop,
    hooks: Hooks,
    accounts: Accounts,
    caller: Caller,
    action: Action,
    rows: Sequence[RowMapping],
    dry_run: bool,
) -> BulkResult:
    """Each job is a change of its own, so one that is refused does not stop the rest."""
    places = {(row["owner"], row["queue"]) for row in rows}
    open_to = await loop.inspect(
        lambda cluster: {place for place in places if may_control(cluster, caller, *place)}
    )
    allowed = [row for row in rows if (row["owner"], row["queue"]) in open_to]
    result: BulkResult = {"jobs": [], "owners": {}, "refused": [], "forbidden": len(rows) - len(allowed)}

    async def one(row: RowMapping) -> None:
        try:
            if action == "cancel":
                await change(loop, hooks, caller, row, action, commands.Cancel(row["id"]))
            else:
                await reopen(loop, hooks, accounts, caller, row)
        except Problem as problem:
            if problem.status >= 500:
                raise
            result["refused"].append({"job": row["id"], "code": problem.code, "detail": str(problem)})

    if not dry_run:
        # Cancelling the oldest first would free slots for jobs that are about to be cancelled.
        in_turn = allowed[::-1] if action == "cancel" else allowed
        for start in range(0, len(in_turn), _AT_ONCE):
            await asyncio.gather(*map(one, in_turn[start : start + _AT_ONCE]))
    refused = {each["job"] for each in result["refused"]}
    for row in allowed:
        if row["id"] not in refused:
            result["jobs"].append(row["id"])
            result["owners"][row["owner"]] = result["owners"].get(row["owner"], 0) + 1
    return result
