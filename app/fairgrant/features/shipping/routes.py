"""Sending a folder, and getting back what its tasks made."""

import asyncio
import math
import tarfile
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field, field_validator

from fairgrant.api import limits
from fairgrant.api.fields import Body, Hash
from fairgrant.api.shipping import blobs, folders
from fairgrant.api.shipping.shipments import Entry, OutputInfo, ShipmentInfo
from fairgrant.api.views import Page
from fairgrant.features.quotas.service import Quotas
from fairgrant.features.shipping import store as shipments
from fairgrant.features.shipping.service import Shipments, on_disk, summary
from fairgrant.server.http import tar
from fairgrant.server.http.parameters import BYTES, JobId, NameFilter, Paged, Person, RawBody
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem
from fairgrant.server.routes.jobs import readable
from fairgrant.server.sql import Sql

router = APIRouter(tags=["shipping"])

TAR = "application/x-tar"
_TAKES_BYTES = {"requestBody": {"content": {BYTES: {"schema": {"type": "string", "format": "binary"}}}}}
_TAR_KINDS = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}

ShipmentId = Annotated[Hash, Path()]
TaskFilter = Annotated[int | None, Query(ge=0, le=limits.TASKS_PER_JOB)]
Position = Annotated[int, Field(ge=0, le=limits.FOLDER_BYTES)]


class Listing(Body):
    entries: list[Entry] = Field(max_length=limits.FOLDER_ENTRIES)

    async def check(self) -> None:
        try:
            await asyncio.to_thread(folders.check, self.entries)
        except folders.Unfit as error:
            raise Problem.invalid(("entries", str(error))) from None


class Pieces(Body):
    pieces: list[tuple[Hash, Position, Position]] = Field(
        max_length=limits.BATCH_PIECES, description="Each is a hash, an offset and a length."
    )

    @field_validator("pieces")
    @classmethod
    def _check(cls, pieces: list[blobs.Piece]) -> list[blobs.Piece]:
        if sum(length for _, _, length in pieces) > limits.BATCH_BYTES:
            raise ValueError(f"ask for up to {limits.BATCH_BYTES // limits.MIB} MiB at a time")
        return pieces


@router.post("/shipments")
async def add_shipment(
    quotas: Use[Quotas], shipping: Use[Shipments], caller: Person, listing: Listing
) -> ShipmentInfo:
    """List a folder. The reply says which contents the server does not yet have from the caller."""
    await listing.check()
    return await _if_it_fits(quotas, shipping, caller.name, await shipping.add(caller.name, listing.entries))


@router.get("/shipments/{id}")
async def get_shipment(
    quotas: Use[Quotas], shipping: Use[Shipments], caller: Person, id: ShipmentId
) -> ShipmentInfo:
    """One of the caller's own shipments."""
    if info := await shipping.find(caller.name, id):
        return await _if_it_fits(quotas, shipping, caller.name, info)
    raise Problem(404, "no_such_shipment", f"{caller.name} has no such shipment; send it to POST /shipments")


async def _if_it_fits(quotas: Quotas, shipping: Shipments, owner: str, info: ShipmentInfo) -> ShipmentInfo:
    """Refused now, since a part of it would take up the user's room for a day."""
    if info["missing"]:
        sizes, _, _ = await on_disk(summary, shipping.store(owner).lists.path(info["id"]))
        quotas.check_room(owner, sum(sizes[it] - held for it, held in info["missing"].items()))
    return info


@router.post("/shipments/{id}/files", status_code=204, openapi_extra=_TAKES_BYTES)
async def add_files(
    quotas: Use[Quotas], shipping: Use[Shipments], caller: Person, id: ShipmentId, body: RawBody
) -> None:
    """Send contents: for each piece a line `HASH OFFSET LENGTH`, and then that many bytes."""
    sizes, _, _ = await on_disk(summary, shipping.store(caller.name).lists.path(id))
    quotas.check_room(caller.name, len(body))
    await shipping.take(caller.name, body, sizes)


@router.get("/jobs/{job_id}/outputs")
async def list_outputs(
    sql: Use[Sql],
    caller: Person,
    job_id: JobId,
    window: Paged,
    stage: NameFilter = None,
    task: TaskFilter = None,
) -> Page[OutputInfo]:
    """What a shipped job's tasks have sent back, oldest first."""
    await sql.read(readable, job_id, caller)
    return await sql.read(shipments.list_outputs, job_id, window, stage, task)


@router.post(
    "/jobs/{job_id}/outputs/files", response_class=Response, responses={200: {"content": {BYTES: {}}}}
)
async def read_files(
    sql: Use[Sql], shipping: Use[Shipments], caller: Person, job_id: JobId, wanted: Pieces
) -> Response:
    """Pieces of outputs, each after a line `HASH OFFSET LENGTH`."""
    row = await sql.read(readable, job_id, caller)
    return Response(await on_disk(shipping.store(row["owner"]).files.read, wanted.pieces), 200, None, BYTES)


@router.get(
    "/jobs/{job_id}/outputs/archive", response_class=Response, responses={200: {"content": {TAR: {}}}}
)
async def get_archive(
    sql: Use[Sql],
    shipping: Use[Shipments],
    caller: Person,
    job_id: JobId,
    stage: NameFilter = None,
    task: TaskFilter = None,
) -> Response:
    """The outputs as one tar file."""
    row = await sql.read(readable, job_id, caller)
    entries = await published(sql, job_id, stage, task)
    return archive(shipping.store(row["owner"]).files, entries, f"job-{job_id}-outputs")


async def published(sql: Sql, job_id: int, stage: str | None, task: int | None) -> list[Entry]:
    try:
        layers = await sql.read(shipments.layers, job_id, None if stage is None else [stage], task)
        entries = await asyncio.to_thread(lambda: folders.overlay([], folders.kept_apart(layers)))
        await asyncio.to_thread(folders.check, entries, limits.WORKSPACE_ENTRIES, math.inf)
    except folders.Unfit as error:
        raise Problem(
            409, "bad_outputs", f"{error}; ask for one stage or task, or use `fairgrant fetch`"
        ) from None
    return entries


def archive(files: blobs.Blobs, entries: Sequence[Entry], name: str) -> Response:
    def member(entry: Entry) -> tuple[tarfile.TarInfo, str | None]:
        info = tarfile.TarInfo(entry["path"])
        info.type, info.size, info.linkname = (
            _TAR_KINDS[entry["kind"]],
            entry.get("size", 0),
            entry.get("target", ""),
        )
        info.mode = 0o644 if entry["kind"] == "file" and not entry.get("executable") else 0o755
        return info, files.path(entry["hash"]) if info.size else None

    headers = {"Content-Disposition": f'attachment; filename="{name}.tar"'}
    return StreamingResponse(tar.stream(map(member, entries)), 200, headers, TAR)
