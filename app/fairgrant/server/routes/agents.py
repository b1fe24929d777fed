"""The agents' routes: sync, and pushing logs."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from pydantic_core import to_json

from fairgrant.api import limits
from fairgrant.api.sync import LogReceipt, SyncRequest
from fairgrant.api.views import Stream
from fairgrant.core.model import Cluster
from fairgrant.server.agents import orders, reports
from fairgrant.server.agents.timeouts import Timeouts
from fairgrant.server.auth import node_access
from fairgrant.server.auth.accounts import Accounts
from fairgrant.server.hooks import Hooks
from fairgrant.server.http.parameters import LARGEST_ID, Agent, NameInPath, OwnTurn, RawBody
from fairgrant.server.log_files import LogFiles
from fairgrant.server.loop import Batch, Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem, disk_full
from fairgrant.server.signals import after
from fairgrant.server.sql import Sql

router = APIRouter(prefix="/nodes", include_in_schema=False)

LONGEST_HOLD_SECONDS = 20.0
# An agent that is stopping stale work has news to come, but no order will wake its poll.
_BRIEF_HOLD_SECONDS = 0.25


@router.post("/{name}/sync")
async def sync_node(
    loop: Use[Loop],
    sql: Use[Sql],
    hooks: Use[Hooks],
    accounts: Use[Accounts],
    timeouts: Use[Timeouts],
    caller: Agent,
    name: NameInPath,
    body: RawBody,
) -> Response:
    node_access.check_token(accounts, caller, name)
    message = reports.parse(body, loop.cluster_id)
    hold_seconds = min(timeouts.node_timeout / 3, LONGEST_HOLD_SECONDS)
    with loop.signals.listen("orders", name) as listener:
        pending, stale, trusted = await _apply_sync(loop, timeouts, name, message)
        extras = await _extras(hooks, name, message)
        if message["hold"] and (trusted or message["applied"] >= pending.through):
            until = after(hold_seconds if trusted and not stale else _BRIEF_HOLD_SECONDS)
            while not (pending.orders or extras) and await listener.wait(until):
                extras = await _extras(hooks, name, message)
                pending = await loop.inspect(lambda cluster: orders.collect(cluster, name, message))
    reply = await orders.reply(loop, sql, accounts, pending, message["launches"], stale, hold_seconds)
    return Response(to_json({**reply, **extras}), media_type="application/json")


async def _extras(hooks: Hooks, name: str, message: SyncRequest) -> dict[str, Any]:
    return {key: value for hook in hooks.on_sync for key, value in (await hook(name, message)).items()}


async def _apply_sync(
    loop: Loop, timeouts: Timeouts, name: str, message: SyncRequest
) -> tuple[orders.Pending, list[int], bool]:
    now = loop.now()
    command = reports.as_command(name, message, now)

    def apply(batch: Batch) -> list[int]:
        stale = batch.apply(command)
        timeouts.note_node(name)
        return stale

    def finish(batch: Batch, stale: list[int]) -> tuple[orders.Pending, list[int], bool]:
        node = batch.cluster.nodes.by_name.get(name)
        if node and node.run == message["run"] and not message["hold"]:
            # This reply carries the orders, and is repeated if lost, so the held poll can stay asleep.
            batch.changes.ordered.pop(name, None)
        return orders.collect(batch.cluster, name, message), stale, bool(node and node.presence == "present")

    return await loop.change_and_read(
        apply, finish, results=sum(len(turn.outcomes) for turn in command.turns)
    )


@router.put("/{name}/logs/{turn}/{task}/{stream}")
async def push_log(
    loop: Use[Loop],
    hooks: Use[Hooks],
    log_files: Use[LogFiles],
    find: OwnTurn,
    task: Annotated[int, Path(ge=0, le=LARGEST_ID)],
    stream: Stream,
    data: RawBody,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> LogReceipt:
    if offset + len(data) > limits.LOG_BYTES:
        raise Problem(413, "too_large", "this log is past the limit; the agent should have cut it")

    def admit(cluster: Cluster) -> tuple[int, int]:
        grant = find(cluster)
        if not ((grant.attempt and grant.attempt.task == task) or task in grant.backlog):
            raise node_access.stale_turn()
        for hook in hooks.admit_log:
            hook(grant, task, stream, offset + len(data))
        return grant.stage.job.id, grant.turn

    job_id, turn = await loop.inspect(admit)
    try:
        size = await asyncio.to_thread(log_files.append, turn, task, stream, offset, data)
    except OSError as error:
        raise disk_full(error, "store logs") from None
    loop.signals.send("job", job_id)
    return {"size": size}
