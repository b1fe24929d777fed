"""Replaying the cluster's own history with other settings."""

import asyncio

from fastapi import APIRouter
from pydantic import ValidationError

from fairgrant import translate
from fairgrant.api.features.replays import WhatIfInfo
from fairgrant.api.features.whatifs import WhatIfSpec
from fairgrant.api.queues import patched
from fairgrant.features.forecasts.whatifs import WhatIfs
from fairgrant.server.http.parameters import Admin, Wait, period
from fairgrant.server.loop import Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem, invalid_input

router = APIRouter(prefix="/whatifs", tags=["what-ifs"])

_DAY = 86_400


@router.post("", status_code=201)
async def start_whatif(loop: Use[Loop], whatifs: Use[WhatIfs], caller: Admin, spec: WhatIfSpec) -> WhatIfInfo:
    """Begin to replay a period as it was and with the changes. Nothing on the cluster is changed."""
    now = loop.now()
    for path, changes in spec.queues.items():
        try:
            translate.queue_rules(patched({}, changes))
        except ValidationError as error:
            errors = [{**it, "loc": ("queues", path, *it["loc"])} for it in error.errors()]
            raise invalid_input(errors) from None
        except ValueError as error:
            raise Problem.invalid((f"queues.{path}.policy", str(error))) from None
    return whatifs.start(caller.name, spec, *period(spec.since, spec.until, now, _DAY), now).info


@router.get("/{whatif_id}")
async def get_whatif(whatifs: Use[WhatIfs], caller: Admin, whatif_id: str, wait: Wait = 0) -> WhatIfInfo:
    """Its progress, and then its result. With `wait`, the reply is held until it has ended."""
    found = whatifs.find(whatif_id)
    await asyncio.wait([found.task], timeout=wait)
    return found.info


@router.post("/{whatif_id}/cancel")
async def cancel_whatif(whatifs: Use[WhatIfs], caller: Admin, whatif_id: str) -> WhatIfInfo:
    """Stop it. Cancelling one that has ended does nothing."""
    return (await whatifs.cancel(whatif_id)).info
