"""The agents' side of shipping. A node reaches only the files of a turn that it has now."""

import asyncio
import json
import math
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from fairgrant.api import limits
from fairgrant.api.shipping import folders
from fairgrant.api.shipping.shipments import Entry
from fairgrant.core.model import Cluster
from fairgrant.features.shipping import store as shipments
from fairgrant.features.shipping.routes import Listing, Pieces
from fairgrant.features.shipping.service import Shipments, on_disk
from fairgrant.server.http.parameters import BYTES, OwnTurn, RawBody
from fairgrant.server.loop import Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem
from fairgrant.server.sql import Sql
from fairgrant.store.reading import jobs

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


async def _turn(loop: Use[Loop], find: OwnTurn) -> _Turn:
    def look(cluster: Cluster) -> _Turn:
        grant = find(cluster)
        stage, job, attempt = grant.stage, grant.stage.job, grant.attempt
        key = (stage.id, attempt.task, attempt.number) if attempt else None
        return _Turn(
            job.id, job.owner, stage.rules.name, stage.id, bool(stage.rules.after), bool(job.driver), key
        )

    return await loop.inspect(look)


Turn = Annotated[_Turn, Depends(_turn)]


async def _entries(sql: Sql, shipping: Shipments, turn: _Turn) -> list[Entry]:
    """They never change, since a stage starts only once those before it have succeeded."""
    if turn.by_driver:
        id = next(iter(await sql.read(shipments.of_job, turn.job)), None)
    else:
        id = (await sql.cached(jobs.definition, turn.stage_id))["ship"]
    if id is None:
        raise Problem(404, "not_shipped", "this turn's job was not shipped")
    entries = await on_disk(shipping.store(turn.owner).entries, id)
    if turn.follows:
        earlier = await sql.read(shipments.earlier_stages, turn.job, turn.stage)
        try:
            layers = await sql.read(shipments.layers, turn.job, earlier)
            entries = await asyncio.to_thread(folders.overlay, entries, [each for _, _, each in layers])
            await asyncio.to_thread(folders.check, entries, limits.WORKSPACE_ENTRIES, math.inf)
        except folders.Unfit as error:
            raise Problem(409, "bad_outputs", f"with the earlier stages' outputs, {error}") from None
    return entries


@router.get("/workspace")
async def get_workspace(sql: Use[Sql], shipping: Use[Shipments], turn: Turn) -> Response:
    entries = await _entries(sql, shipping, turn)
    shipping.in_transit.put(turn.stage_id, folders.sizes_of(entries))
    return Response(await asyncio.to_thread(json.dumps, entries), media_type="application/json")


@router.post("/workspace/files")
async def read_workspace(sql: Use[Sql], shipping: Use[Shipments], turn: Turn, wanted: Pieces) -> Response:
    sizes = shipping.in_transit.get(turn.stage_id) or folders.sizes_of(await _entries(sql, shipping, turn))
    shipping.in_transit.put(turn.stage_id, sizes)
    if any(digest not in sizes for digest, _, _ in wanted.pieces):
        raise Problem(404, "no_such_file", "this turn's workspace has no such file")
    return Response(await on_disk(shipping.store(turn.owner).files.read, wanted.pieces), media_type=BYTES)


def _attempt(turn: _Turn) -> shipments.Key:
    if turn.attempt is None:
        raise Problem(410, "stale_turn", "this attempt has ended; drop its output")
    return turn.attempt


class _OutputListing(Listing):
    path: str = ""  # "." for all that a task changed. Otherwise the first entry is the output.


@router.put("/output")
async def list_output(
    loop: Use[Loop], shipping: Use[Shipments], turn: Turn, listing: _OutputListing
) -> dict[str, int]:
    """Returns what is missing. The agent reports success only once it has sent that."""
    key, entries = _attempt(turn), listing.entries
    await listing.check()
    if not entries:
        raise Problem.invalid(("entries", "an output has at least one"))
    path = "." if listing.path == "." else entries[0]["path"]
    await loop.write(lambda connection: shipments.put_output(connection, turn.job, key, path, entries))
    sizes = folders.sizes_of(entries)
    shipping.in_transit.put(key, sizes)
    return await shipping.missing(turn.owner, sizes)


@router.post("/output/files", status_code=204)
async def add_output_files(sql: Use[Sql], shipping: Use[Shipments], turn: Turn, body: RawBody) -> None:
    key = _attempt(turn)
    sizes = shipping.in_transit.get(key)
    if sizes is None:
        sizes = folders.sizes_of(await sql.read(shipments.output_entries, key))
    shipping.in_transit.put(key, sizes)
    await shipping.take(turn.owner, body, sizes)
