"""Collectives among a gang's members. Every call is safe to repeat."""

from collections.abc import Sequence
from typing import Annotated, NoReturn

from fastapi import APIRouter, Query

from fairgrant.api.features.gangs import CallReply, GroupInfo
from fairgrant.api.fields import Name
from fairgrant.api.units import format_duration
from fairgrant.features.gangs.collectives import Collectives, Mismatch, Slot, where
from fairgrant.features.gangs.models import Abort, Call, FromMember, InStep
from fairgrant.features.gangs.rosters import name_ranks
from fairgrant.features.gangs.service import Gangs, Incarnation
from fairgrant.server.http.parameters import JobId, OwnTask, Wait
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem, unavailable
from fairgrant.server.signals import after

router = APIRouter(prefix="/jobs/{job_id}/gang", tags=["gangs"])

Number = Annotated[int, Query(ge=0, le=10**9)]


@router.post("/calls")
async def call_collective(
    gangs: Use[Gangs], caller: OwnTask, job_id: JobId, call: Call, wait: Wait = 20
) -> CallReply:
    """Post the member's value, if the operation has one, and wait for those that it needs."""
    gang = gangs.find(job_id, call)
    if (call.peer or 0) >= len(gang.nodes):
        raise Problem.invalid(("peer", f"this gang's ranks are 0 to {len(gang.nodes) - 1}"))
    patience = call.timeout - call.waited
    until, is_late = after(min(wait, patience)), False
    with gangs.signals.listen("gang", gang.key) as listener:
        while True:
            collectives = await _collectives(gangs, gang)
            try:
                slot, missing = _take_part(gangs, gang, collectives, call)
            except Mismatch as mismatch:
                await _abort(gangs, gang, call.rank, "collective_mismatch", str(mismatch))
            if not missing:
                sources = () if call.operation == "barrier" else collectives.sources(call)
                values = [slot.values[rank] for rank in sources]
                await gangs.journal.settle()
                return {"done": True, "values": values}
            await _refuse_a_hopeless_wait(gangs, gang, collectives, call, slot, missing)
            if gangs.signals.closing:
                raise unavailable("the server is shutting down")
            if is_late and patience > wait:
                return {"done": False, "values": []}
            if is_late:
                message = (
                    f"the {slot.operation} in {where(call)} timed out after {format_duration(call.timeout)}, "
                    f"waiting for {name_ranks(missing, gang.nodes)}"
                )
                await _abort(gangs, gang, missing[0], "collective_timeout", message)
            is_late = not await listener.wait(until)


@router.post("/retire", status_code=204)
async def retire_step(gangs: Use[Gangs], caller: OwnTask, job_id: JobId, place: InStep) -> None:
    """Move the member on to the channel's next step. A step's values go once every member has."""
    gang = gangs.find(job_id, place)
    if (await _collectives(gangs, gang)).retire(place):
        gangs.signals.send("gang", gang.key)
    await gangs.journal.settle()


@router.post("/abort", status_code=204)
async def abort_gang(gangs: Use[Gangs], caller: OwnTask, job_id: JobId, abort: Abort) -> None:
    """Fail the incarnation, and wake every waiter. Only the first cause is kept."""
    await gangs.fail(gangs.find(job_id, abort), abort.rank, "aborted", abort.message)


@router.get("")
async def join_gang(
    gangs: Use[Gangs], caller: OwnTask, job_id: JobId, stage: Name, attempt: Number, rank: Number
) -> GroupInfo:
    """The members, their addresses and their devices, and the caller's next step on each channel."""
    gang = gangs.find(job_id, FromMember(stage=stage, attempt=attempt, rank=rank))
    collectives = await _collectives(gangs, gang)
    assert gang.roster
    info: GroupInfo = {"members": gang.roster["members"], "steps": collectives.next_steps(rank)}
    await gangs.journal.settle()
    return info


async def _collectives(gangs: Gangs, gang: Incarnation) -> Collectives:
    collectives = await gangs.load(gang)
    if gang.cause:
        raise _stopped(gang)
    if gang.roster is None:
        raise Problem(409, "not_formed", "this gang has not formed, so no member can be calling")
    return collectives


def _take_part(
    gangs: Gangs, gang: Incarnation, collectives: Collectives, call: Call
) -> tuple[Slot, Sequence[int]]:
    """The call's slot, and the members that it still waits for."""
    slot = collectives.open(call)
    if laggards := collectives.laggards(call, slot):
        return slot, laggards
    if call.posts and collectives.post(call, slot):
        gangs.signals.send("gang", gang.key)
    return slot, [rank for rank in collectives.sources(call) if rank not in slot.values]


async def _refuse_a_hopeless_wait(
    gangs: Gangs, gang: Incarnation, collectives: Collectives, call: Call, slot: Slot, missing: Sequence[int]
) -> None:
    if call.posts and call.rank not in slot.values:
        return  # it waits only for room
    for rank in missing:
        if rank in gang.exited:
            reason, did = "member_exited", "exited with 0"
        elif collectives.has_retired(rank, call):
            reason, did = "collective_mismatch", "left the step"
        else:
            continue
        message = f"it {did} while rank {call.rank} waited for it, at the {slot.operation} in {where(call)}"
        await _abort(gangs, gang, rank, reason, message)


async def _abort(gangs: Gangs, gang: Incarnation, rank: int, reason: str, message: str) -> NoReturn:
    await gangs.fail(gang, rank, reason, message)
    raise _stopped(gang) if gang.cause else unavailable("the gang changed meanwhile")


def _stopped(gang: Incarnation) -> Problem:
    return Problem(409, "aborted", gang.cause or "")
