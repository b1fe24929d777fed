"""One pool, and the form that creates or changes one."""

import shlex
from typing import Any, Literal

from fastapi import APIRouter, Response

from fairgrant.api.features.pools import PoolSettings, check_name
from fairgrant.dashboard import fields
from fairgrant.dashboard.edits import Edit
from fairgrant.dashboard.visit import AdminVisitor, Visit, Visitor
from fairgrant.features.pools import routes as api
from fairgrant.features.pools.routes import PoolInPath
from fairgrant.features.pools.service import Pools
from fairgrant.server.problems import Problem, checking

router = APIRouter()

ROWS = 100


def _span(text: str) -> Any:
    if text.strip().replace(".", "").isdecimal():
        raise ValueError(f"{text!r:.60} could be seconds or minutes; write it like 90s, 30m or 4h")
    return fields.DURATION.read(text)


_SPAN = fields.Kind(_span, fields.DURATION.write)
_KINDS = {
    **dict.fromkeys(("provider", "setup", "program", "server_url"), fields.TEXT),
    **dict.fromkeys(("resources", "labels"), fields.PAIRS),
    **dict.fromkeys(("time_limit", "idle_timeout", "start_timeout"), _SPAN),
    **dict.fromkeys(("max_agents", "max_queued"), fields.WHOLE),
    "arguments": fields.Kind(shlex.split, shlex.join),
    "trust_everyone": fields.FLAG,
}


# Not under /pools/, where "new" could be a pool's name.
@router.api_route("/new-pool", methods=["GET", "POST"])
async def new_pool(visit: AdminVisitor) -> Response:
    if visit.posted:
        return await _save(visit, None)
    visit.form = fields.write(_KINDS, PoolSettings().model_dump())
    return await _form(visit, None)


@router.get("/pools/{name}")
async def pool_page(visit: Visitor, name: PoolInPath) -> Response:
    pool = await visit.call(api.get_pool, name)
    return await visit.page("cluster/pool.html", pool=pool, texts=fields.write(_KINDS, pool), rows=ROWS)


@router.api_route("/pools/{name}/edit", methods=["GET", "POST"])
async def edit_pool(visit: AdminVisitor, name: PoolInPath) -> Response:
    if visit.posted:
        return await _save(visit, name)
    (await _edit(visit, name)).open()
    return await _form(visit, name)


@router.post("/pools/{name}/{action}")
async def control_pool(visit: AdminVisitor, name: PoolInPath, action: Literal["retry", "remove"]) -> Response:
    if action == "remove":
        await visit.call(api.delete_pool, name)
        return visit.go(visit.url("nodes"))
    await visit.call(api.retry_pool, name)
    return visit.go_back()


async def _save(visit: Visit, existing: str | None) -> Response:
    try:
        name = existing or _new_name(visit)
        changes = (
            (await _edit(visit, name)).changes_to_save() if existing else fields.read(_KINDS, visit.form)
        )
        await visit.part(Pools).change_pool(visit.caller, name, changes, create=not existing)
    except Problem as problem:
        return await _form(visit, existing, problem)
    return visit.go(visit.url("pools", name))


async def _edit(visit: Visit, name: str) -> Edit:
    return Edit(visit, _KINDS, await visit.call(api.get_pool, name))


def _new_name(visit: Visit) -> str:
    with checking("name"):
        name = check_name(visit.form.get("name", "").strip())
    if name in visit.part(Pools).autoscaler.pools:
        raise Problem.invalid(("name", f"there is a pool {name} already; edit that, or choose another name"))
    return name


async def _form(visit: Visit, existing: str | None, problem: Problem | None = None) -> Response:
    return await visit.form_page(
        "cluster/pool_form.html", problem, existing=existing, own_url=visit.part(Pools).url
    )
