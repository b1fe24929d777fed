"""Cancelling and retrying every job that matches a filter."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from fastapi import APIRouter
from sqlalchemy import RowMapping

from fairgrant.api.features.bulk import Selection
from fairgrant.api.views import BulkResult
from fairgrant.core import commands
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.http.parameters import Person, TheServer
from fairgrant.server.problems import Problem
from fairgrant.server.routes.jobs import change, may_control, reopen
from fairgrant.server.routes.submit import named_queue
from fairgrant.store import jobs

Action = Literal["cancel", "retry"]

# Half of one of the loop's batches, so that agents' reports get in between.
_AT_ONCE = 128

router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.post("/cancel")
async def cancel_jobs(server: TheServer, caller: Person, selection: Selection) -> BulkResult:
    """Stop the live jobs that match, of those that the caller may change."""
    return await _select(server, caller, "cancel", selection)


@router.post("/retry")
async def retry_jobs(server: TheServer, caller: Person, selection: Selection) -> BulkResult:
    """Reopen the jobs that match and have failed or cancelled tasks, of those that the caller may change."""
    return await _select(server, caller, "retry", selection)


async def _select(server: Server, caller: Caller, action: Action, wanted: Selection) -> BulkResult:
    conditions = jobs.matching(
        wanted.state or (), named_queue(wanted.queue), wanted.owner, wanted.search, wanted.id or ()
    )
    rows = await server.read(jobs.changeable, action, conditions, wanted.up_to)
    return await change_all(server, caller, action, rows, wanted.dry_run)


async def change_all(
    server: Server, caller: Caller, action: Action, rows: Sequence[RowMapping], dry_run: bool
) -> BulkResult:
    """Each job is a change of its own, so one that is refused does not stop the rest."""
    places = {(row["owner"], row["queue"]) for row in rows}
    open_to = await server.loop.inspect(
        lambda cluster: {place for place in places if may_control(cluster, caller, *place)}
    )
    allowed = [row for row in rows if (row["owner"], row["queue"]) in open_to]
    result: BulkResult = {"jobs": [], "owners": {}, "refused": [], "forbidden": len(rows) - len(allowed)}

    async def one(row: RowMapping) -> None:
        try:
            if action == "cancel":
                await change(server, caller, row, action, commands.Cancel(row["id"]))
            else:
                await reopen(server, caller, row)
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
