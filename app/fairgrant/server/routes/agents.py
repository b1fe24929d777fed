"""The agents' routes: sync, and pushing logs."""

import asyncio
import errno
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic_core import to_json

from fairgrant.api import limits
from fairgrant.api.sync import IDENTITY_HEADER, LogReceipt, SyncRequest
from fairgrant.api.views import Stream
from fairgrant.core import queries
from fairgrant.core.model import Cluster
from fairgrant.server.agents import orders, reports
from fairgrant.server.auth import node_access
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.http.parameters import LARGEST_ID, Agent, NameInPath, body_of, caller_of
from fairgrant.server.loop import Batch
from fairgrant.server.problems import Problem
from fairgrant.server.signals import after

router = APIRouter(prefix="/nodes", include_in_schema=False)

LONGEST_HOLD_SECONDS = 20.0
# An agent that is stopping stale work has news to come, but no order will wake its poll.
_BRIEF_HOLD_SECONDS = 0.25


@router.post("/{name}/sync")
async def sync_node(request: Request, name: NameInPath) -> Response:
    caller = caller_of(request, "agent", "admin")
    reply = await answer_sync(request.app.state.server, caller, name, await body_of(request))
    return Response(reply, media_type="application/json")


async def answer_sync(server: Server, caller: Caller, name: str, body: bytes) -> bytes:
    node_access.check_token(server.accounts, caller, name)
    message = reports.parse(body, server.loop.cluster_id)
    hold_seconds = min(server.node_timeout / 3, LONGEST_HOLD_SECONDS)
    with server.signals.listen("orders", name) as listener:
        pending, stale, trusted = await _hear(server, name, message)
        releases = await server.gangs.releases(name, message)
        if message["hold"] and (trusted or message["applied"] >= pending.through):
            until = after(hold_seconds if trusted and not stale else _BRIEF_HOLD_SECONDS)
            while not (pending.orders or releases) and await listener.wait(until):
                releases = await server.gangs.releases(name, message)
                pending = await server.loop.inspect(lambda cluster: orders.collect(cluster, name, message))
    reply = await orders.reply(server, pending, message["launches"], stale, hold_seconds)
    if releases:
        reply["releases"] = releases
    return to_json(reply)


async def _hear(server: Server, name: str, message: SyncRequest) -> tuple[orders.Pending, list[int], bool]:
    now = server.loop.now()
    command = reports.as_command(name, message, now)

    def apply(batch: Batch) -> list[int]:
        stale = batch.apply(command)
        server.silence.heard_node(name)
        return stale

    def finish(batch: Batch, stale: list[int]) -> tuple[orders.Pending, list[int], bool]:
        node = batch.cluster.nodes.by_name.get(name)
        if node and node.run == message["run"] and not message["hold"]:
            # This reply carries the orders, and is repeated if lost, so the held poll can stay asleep.
            batch.changes.ordered.pop(name, None)
        return orders.collect(batch.cluster, name, message), stale, bool(node and node.presence == "present")

    return await server.loop.change(apply, finish, results=sum(len(turn.outcomes) for turn in command.turns))


@router.put("/{name}/logs/{turn}/{task}/{stream}")
async def push_log(
    request: Request,
    caller: Agent,
    name: NameInPath,
    turn: Annotated[int, Path(ge=1, le=LARGEST_ID)],
    task: Annotated[int, Path(ge=0, le=LARGEST_ID)],
    stream: Stream,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> LogReceipt:
    server: Server = request.app.state.server
    node_access.check_token(server.accounts, caller, name)
    data = await body_of(request)
    if offset + len(data) > limits.LOG_BYTES:
        raise Problem(413, "too_large", "this log is past the limit; the agent should have cut it")

    def job_of_turn(cluster: Cluster) -> int:
        node = queries.find_node(cluster, name)
        node_access.check_identity(node, request.headers.get(IDENTITY_HEADER, ""))
        for grant in node.grants.values():
            if grant.turn == turn and (
                (grant.attempt and grant.attempt.task == task) or task in grant.backlog
            ):
                return grant.stage.job.id
        raise Problem(410, "stale_turn", "this attempt is no longer the node's; drop its log")

    job_id = await server.loop.inspect(job_of_turn)
    try:
        size = await asyncio.to_thread(server.logs.append, turn, task, stream, offset, data)
    except OSError as error:
        remedy = "free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "check it"
        message = f"the server cannot store logs in its data folder ({error.strerror}); {remedy}"
        raise Problem(507, "disk_full", message) from None
    server.signals.send("job", job_id)
    return {"size": size}
