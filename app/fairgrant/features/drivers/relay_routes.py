"""The relay's routes, which serve only the Executor and may change with it. Their bodies are opaque bytes.

The program leaves messages for workers, and acknowledges theirs by passing back a cursor. A worker posts its
numbered message, and the reply is held until that is taken or the next is ready. Each side ignores numbers
that it has seen. A restart changes the cursor's prefix, so the program sends its unanswered messages again.
"""

import asyncio
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from starlette.requests import ClientDisconnect

from fairgrant.api import limits
from fairgrant.api.features.relay import (
    BODY_BYTES,
    CURSOR_HEADER,
    HOLD_SECONDS,
    TAKEN_HEADER,
    Message,
    pack,
    unpack,
)
from fairgrant.features.drivers.relay import Mailbox, Relay, Relays
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.http.parameters import BYTES, LARGEST_ID, JobId, OwnTask, Person, Wait
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem, unavailable
from fairgrant.server.signals import after
from fairgrant.store.reading import jobs

router = APIRouter(prefix="/drivers", include_in_schema=False)

Number = Annotated[int, Query(ge=0, le=LARGEST_ID)]

_UPLOAD_SECONDS = 120.0


@router.post("/{job_id}/relay/{worker}")
async def exchange_messages(
    relays: Use[Relays],
    request: Request,
    _: OwnTask,
    job_id: JobId,
    worker: Annotated[int, Path(ge=0, le=LARGEST_ID)],
    number: Number = 0,
    seen: Number = 0,
    idle: bool = False,
) -> Response:
    """Leave a worker's message, and wait for the client to take it or, if `idle`, to send the next."""
    relay = await relays.of(job_id)
    relay.to_workers.drop(worker, through=seen)
    await _store(request, relay.to_client, lambda body: relay.report(Message(worker, number, body)))
    if not idle:
        await relay.until_taken(worker, after(HOLD_SECONDS))
    elif message := await relay.next_for(worker, seen, after(HOLD_SECONDS)):
        return Response(pack([message]), media_type=BYTES)
    is_taken = relay.is_open and relay.to_client.get(worker) is None
    return Response(status_code=204, headers={TAKEN_HEADER: str(int(is_taken))})


@router.post("/{job_id}/relay")
async def send_messages(relays: Use[Relays], caller: Person, request: Request, job_id: JobId) -> Response:
    relay = await _own_relay(relays, caller, job_id)
    try:
        await _store(request, relay.to_workers, lambda body: relay.send(unpack(body)))
    except ValueError as error:
        raise Problem.invalid(("body", str(error))) from None
    return Response(status_code=204)


@router.get("/{job_id}/relay")
async def receive_messages(
    relays: Use[Relays],
    caller: Person,
    job_id: JobId,
    cursor: Annotated[str, Query(pattern=r"^([0-9a-f]{16}-[0-9]{1,18})?$")] = "",
    wait: Wait = 0,
) -> Response:
    relay = await _own_relay(relays, caller, job_id)
    messages, cursor = await relay.receive(cursor, after(wait))
    return Response(pack(messages), headers={CURSOR_HEADER: cursor}, media_type=BYTES)


async def _own_relay(relays: Relays, caller: Caller, job_id: int) -> Relay:
    relay = await relays.of(job_id)
    if not jobs.may_read(caller, relay.owner):
        message = f"job {job_id} belongs to {relay.owner}; only they and admins may use its relay"
        raise Problem(403, "not_owner", message)
    return relay


async def _store(request: Request, box: Mailbox, keep: Callable[[bytes], None]) -> None:
    """Read the body, if there is one, once the mailbox has room for it."""
    if "transfer-encoding" in request.headers:
        raise Problem(411, "no_length", "the relay must know a body's size first; send Content-Length")
    size = int(request.headers.get("content-length", 0))
    if size > BODY_BYTES:
        message = f"the body is past the relay's limit of {BODY_BYTES // limits.MIB} MiB; send it in parts"
        raise Problem(413, "too_large", message)
    if not size:
        return
    async with box.room_for(size):
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                # Not `body()`, which would keep a copy for as long as the reply is held.
                keep(b"".join([chunk async for chunk in request.stream()]))
        except (ClientDisconnect, TimeoutError):
            raise unavailable("the request was cut off") from None
