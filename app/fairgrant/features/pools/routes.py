"""Reading and managing pools."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Query, Response
from pydantic import AfterValidator

from fairgrant.api.features.pools import PoolInfo, PoolSettings, check_name
from fairgrant.api.views import Page
from fairgrant.core.model import Cluster
from fairgrant.features.pools import views
from fairgrant.features.pools.service import Pools
from fairgrant.server.http.parameters import Admin, Limit, NameCursor, Person, page_by_name
from fairgrant.server.loop import Loop
from fairgrant.server.parts import Use

router = APIRouter(prefix="/pools", tags=["pools"])

PoolInPath = Annotated[str, Path(), AfterValidator(check_name)]
_CREATED: dict[int | str, dict[str, Any]] = {201: {"model": PoolInfo, "description": "It is new."}}


@router.get("")
async def list_pools(
    loop: Use[Loop], pools: Use[Pools], caller: Person, limit: Limit = 100, cursor: NameCursor = None
) -> Page[PoolInfo]:
    """Pools by name, each with its allocations."""

    def look(_: Cluster) -> Page[PoolInfo]:
        autoscaler = pools.autoscaler
        page = page_by_name(list(autoscaler.pools.items()), limit, cursor)
        items = [views.describe(autoscaler, pool, admin=caller.admin) for pool in page["items"]]
        return {"items": items, "next": page["next"]}

    return await loop.inspect(look)


@router.get("/{name}")
async def get_pool(loop: Use[Loop], pools: Use[Pools], caller: Person, name: PoolInPath) -> PoolInfo:
    """One pool."""
    return await loop.inspect(
        lambda _: views.describe(pools.autoscaler, pools.find(name), admin=caller.admin)
    )


@router.put("/{name}", responses=_CREATED)
async def put_pool(
    loop: Use[Loop],
    pools: Use[Pools],
    caller: Admin,
    name: PoolInPath,
    settings: PoolSettings,
    response: Response,
) -> PoolInfo:
    """Create or replace a pool. It runs commands as the server's account."""
    return await patch_pool(loop, pools, caller, name, settings.model_dump(), response)


@router.patch("/{name}", responses=_CREATED)
async def patch_pool(
    loop: Use[Loop],
    pools: Use[Pools],
    caller: Admin,
    name: PoolInPath,
    changes: Annotated[dict[str, Any], Body(examples=[{"max_agents": 2}])],
    response: Response,
) -> PoolInfo:
    """Create a pool, or change the settings that are named. Null restores a default."""
    response.status_code = 201 if await pools.change_pool(caller, name, changes) else 200
    return await get_pool(loop, pools, caller, name)


@router.post("/{name}/retry")
async def retry_pool(loop: Use[Loop], pools: Use[Pools], caller: Admin, name: PoolInPath) -> PoolInfo:
    """Forget a pool's failures, so that it submits without waiting."""
    await pools.retry(caller, name)
    return await get_pool(loop, pools, caller, name)


@router.delete("/{name}", status_code=204)
async def delete_pool(
    pools: Use[Pools],
    caller: Admin,
    name: PoolInPath,
    force: Annotated[bool, Query(description="Wait neither for running tasks nor for the provider.")] = False,
) -> None:
    """Cancel a pool's queued allocations and drain its nodes. It is `removing` until they have ended."""
    await pools.remove(caller, name, force=force)
