"""The agents' side of shipping. A node reaches only the files of a turn that it has now."""

import asyncio
import json
import math
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request, Response

from fairgrant.api import limits
from fairgrant.api.shipping import folders
from fairgrant.api.shipping.shipments import Entry
from fairgrant.api.sync import IDENTITY_HEADER
from fairgrant.core import queries
from fairgrant.core.model import Cluster
from fairgrant.features.shipping import store as shipments
from fairgrant.features.shipping.routes import Listing, Pieces
from fairgrant.features.shipping.service import on_disk
from fairgrant.server.auth import node_access
from fairgrant.server.context import Server
from fairgrant.server.http.parameters import BYTES, LARGEST_ID, Agent, NameInPath, TheServer, body_of
from fairgrant.server.problems import Problem
from fairgrant.store import jobs

router = APIRouter(prefix="/nodes/{name}/turns/{turn}", include_in_schema=False)


@dataclass(frozen=True, slots=True)
class _Turn:
    job: int
    owner: str
    stage: str
    stage_id: int
    follows: bool
    by_driver: bool
    attempt: shipments.Key | None


async def _turn(
    request: Request,
    server: TheServer,
    caller: Agent,
    name: NameInPath,
    turn: Annotated[int, Path(ge=1, le=LARGEST_ID)],
) -> _Turn:
    node_access.check_token(server.accounts, caller, name)

    def find(cluster: Cluster) -> _Turn:
        node = queries.find_node(cluster, name)
        node_access.check_identity(node, request.headers.get(IDENTITY_HEADER, ""))
        for grant in node.grants.values():
            if grant.turn == turn:
                stage, attempt = grant.stage, grant.attempt
                key = (stage.id, attempt.task, attempt.number) if attempt else None
                job, rules = stage.job, stage.rules
                return _Turn(
                    job.id, job.owner, rules.name, stage.id, bool(rules.after), bool(job.driver), key
                )
        raise Problem(410, "stale_turn", "this turn is no longer the node's; drop it")

    return await server.loop.inspect(find)


Turn = Annotated[_Turn, Depends(_turn)]


async def _entries(server: Server, turn: _Turn) -> list[Entry]:
    """They never change, since a stage starts only once those before it have succeeded."""
    if turn.by_driver:
        id = next(iter(await server.read(shipments.of_job, turn.job)), None)
    else:
        id = (await server.recall(jobs.definition, turn.stage_id)).get("ship")
    if id is None:
        raise Problem(404, "not_shipped", "this turn's job was not shipped")
    entries = await on_disk(server.shipments.store(turn.owner).entries, id)
    if turn.follows:
        earlier = await server.read(shipments.earlier_stages, turn.job, turn.stage)
        try:
            layers = await server.read(shipments.layers, turn.job, earlier)
            entries = await asyncio.to_thread(folders.overlay, entries, [each for _, _, each in layers])
            await asyncio.to_thread(folders.check, entries, limits.WORKSPACE_ENTRIES, math.inf)
        except folders.Unfit as error:
            raise Problem(409, "bad_outputs", f"with the earlier stages' outputs, {error}") from None
    return entries


@router.get("/workspace")
async def get_workspace(server: TheServer, turn: Turn) -> Response:
    entries = await _entries(server, turn)
    server.shipments.keep_at_hand(turn.stage_id, folders.sizes_of(entries))
    return Response(await asyncio.to_thread(json.dumps, entries), media_type="application/json")


@router.post("/workspace/files")
async def read_workspace(server: TheServer, turn: Turn, wanted: Pieces) -> Response:
    sizes = server.shipments.at_hand.get(turn.stage_id) or folders.sizes_of(await _entries(server, turn))
    server.shipments.keep_at_hand(turn.stage_id, sizes)
    if any(digest not in sizes for digest, _, _ in wanted.pieces):
        raise Problem(404, "no_such_file", "this turn's workspace has no such file")
    return Response(
        await on_disk(server.shipments.store(turn.owner).files.read, wanted.pieces), media_type=BYTES
    )


def _attempt(turn: _Turn) -> shipments.Key:
    if turn.attempt is None:
        raise Problem(410, "stale_turn", "this attempt has ended; drop its output")
    return turn.attempt


class _OutputListing(Listing):
    path: str = ""  # "." for all that a task changed. Otherwise the first entry is the output.


@router.put("/output")
async def list_output(server: TheServer, turn: Turn, listing: _OutputListing) -> dict[str, int]:
    """Returns what is missing. The agent reports success only once it has sent that."""
    key, entries = _attempt(turn), listing.entries
    await listing.check()
    if not entries:
        raise Problem.invalid(("entries", "an output has at least one"))
    path = "." if listing.path == "." else entries[0]["path"]
    await server.operations.write(
        lambda connection: shipments.put_output(connection, turn.job, key, path, entries)
    )
    sizes = folders.sizes_of(entries)
    server.shipments.keep_at_hand(key, sizes)
    return await server.shipments.missing(turn.owner, sizes)


@router.post("/output/files", status_code=204)
async def add_output_files(request: Request, server: TheServer, turn: Turn) -> None:
    key, body = _attempt(turn), await body_of(request)
    sizes = server.shipments.at_hand.get(key)
    if sizes is None:
        sizes = folders.sizes_of(await server.read(shipments.output_entries, key))
    server.shipments.keep_at_hand(key, sizes)
    await server.shipments.take(turn.owner, body, sizes)
