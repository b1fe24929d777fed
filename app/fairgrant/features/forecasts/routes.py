"""Replaying the cluster's own history with other settings."""

import asyncio

from fastapi import APIRouter
from pydantic import ValidationError

from fairgrant import translate
from fairgrant.api.features.replays import WhatIfInfo
from fairgrant.api.features.whatifs import WhatIfSpec
from fairgrant.api.queues import patched
from fairgrant.server.http.parameters import Admin, TheServer, Wait
from fairgrant.server.problems import Problem, invalid_input
from fairgrant.server.routes.records import period

router = APIRouter(prefix="/whatifs", tags=["what-ifs"])

_DAY = 86_400


@router.post("", status_code=201)
async def start_whatif(server: TheServer, caller: Admin, spec: WhatIfSpec) -> WhatIfInfo:
    """Begin to replay a period as it was and with the changes. Nothing on the cluster is changed."""
    now = server.loop.now()
    for path, changes in spec.queues.items():
        try:
            translate.queue_rules(patched({}, changes))
        except ValidationError as error:
            raise invalid_input(
                [{**it, "loc": ("queues", path, *it["loc"])} for it in error.errors()]
            ) from None
        except ValueError as error:
            raise Problem.invalid((f"queues.{path}.policy", str(error))) from None
    return server.whatifs.start(caller.name, spec, *period(spec.since, spec.until, now, _DAY), now).info


@router.get("/{whatif_id}")
async def get_whatif(server: TheServer, caller: Admin, whatif_id: str, wait: Wait = 0) -> WhatIfInfo:
    """Its progress, and then its result. With `wait`, the reply is held until it has ended."""
    found = server.whatifs.find(whatif_id)
    await asyncio.wait([found.task], timeout=wait)
    return found.info


@router.post("/{whatif_id}/cancel")
async def cancel_whatif(server: TheServer, caller: Admin, whatif_id: str) -> WhatIfInfo:
    """Stop it. Cancelling one that has ended does nothing."""
    return (await server.whatifs.cancel(whatif_id)).info
