"""Creating, editing and removing a queue, with the resulting shares shown first."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response

from fairgrant.api.queues import Configuration, QueueSettings, full_path, patched
from fairgrant.dashboard import fields
from fairgrant.dashboard.cluster import tree, whatif
from fairgrant.dashboard.edits import Edit
from fairgrant.dashboard.visit import AdminVisitor, Visit, Word
from fairgrant.server.http.parameters import QueueInPath
from fairgrant.server.problems import Problem, checking
from fairgrant.server.routes import queues as api

router = APIRouter()

_NOBODY = "(nobody)"
_PREVIEW_ROWS = 12

_SETTINGS = {
    "weight": ("Weight", fields.NUMBER),
    "policy": ("Policy", fields.TEXT),
    "fair_resource": ("Fair resource", fields.TEXT),
    "min": ("Minimum", fields.PAIRS),
    "max": ("Maximum", fields.PAIRS),
    "max_task": ("Largest task", fields.PAIRS),
    "max_running_jobs": ("Running jobs", fields.WHOLE),
    "max_running_jobs_per_user": ("Running jobs per user", fields.WHOLE),
    "preempt_after": ("Preempt after", fields.DURATION),
    "preempt_threshold": ("Preempt threshold", fields.NUMBER),
    "protected": ("Protected", fields.FLAG),
    "half_life": ("Half-life", fields.DURATION),
    "backfill": ("Backfill", fields.TEXT),
    # An empty list closes a queue, and a blank field leaves it open.
    "submitters": (
        "Submitters",
        fields.Kind(
            lambda text: [] if text.strip() == _NOBODY else fields.NAMES.read(text),
            lambda names: ", ".join(names) or _NOBODY,
        ),
    ),
    "admins": ("Admins", fields.NAMES),
    "parent": ("Parent", fields.FLAG),
    "child_max": ("Maximum of new children", fields.PAIRS),
}
_KINDS = {name: kind for name, (_, kind) in _SETTINGS.items()}
_DEFAULTS = QueueSettings().model_dump()


def described(queue: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Its weight, its policy, and the other settings that are not at their defaults."""
    texts = fields.write(_KINDS, queue)
    shown = [name for name in _KINDS if name in ("weight", "policy") or queue[name] != _DEFAULTS[name]]
    return [(_SETTINGS[name][0], texts[name]) for name in shown]


@router.api_route("/queues/new", methods=["GET", "POST"])
async def new_queue(visit: AdminVisitor, under: Word = "") -> Response:
    if visit.posted:
        return await _save(visit, None)
    visit.form = fields.write(_KINDS, _DEFAULTS) | {"path": f"{under}." if under else ""}
    return await _form(visit, None)


@router.api_route("/queues/{path}/edit", methods=["GET", "POST"])
async def edit_queue(visit: AdminVisitor, path: QueueInPath) -> Response:
    if visit.posted:
        return await _save(visit, path)
    (await _edit(visit, path)).open()
    return await _form(visit, path)


@router.post("/queues/{path}/remove")
async def remove_queue(visit: AdminVisitor, path: QueueInPath) -> Response:
    await visit.call(api.delete_queue, path)
    return visit.go(visit.url("queues"))


async def _save(visit: Visit, existing: str | None) -> Response:
    if "preview" in visit.form or "replay" in visit.form:
        return await _form(visit, existing)
    try:
        path = existing or await _new_path(visit)
        changes = (
            (await _edit(visit, path)).changes_to_save() if existing else fields.read(_KINDS, visit.form)
        )
        await visit.call(api.change_queue, path, changes, Response(), create=not existing)
    except Problem as problem:
        return await _form(visit, existing, problem)
    return visit.go(visit.url("queues"))


async def _edit(visit: Visit, path: str) -> Edit:
    if await visit.server.loop.inspect(lambda cluster: path not in cluster.queues):
        raise Problem(404, "no_such_queue", f"there is no queue {path}; it may have been removed meanwhile")
    return Edit(visit, _KINDS, await visit.call(api.get_queue, path))


async def _new_path(visit: Visit) -> str:
    with checking("path"):
        path = full_path(visit.form.get("path", "").strip())
    if await visit.server.loop.inspect(lambda cluster: path in cluster.queues):
        raise Problem.invalid(("path", f"{path} already exists; edit it, or choose another name"))
    return path


async def _form(visit: Visit, existing: str | None, problem: Problem | None = None) -> Response:
    preview = doubt = None
    try:
        if existing:
            preview = await _preview(visit, existing, (await _edit(visit, existing)).changes())
        elif visit.form.get("path", "").strip().rpartition(".")[2]:
            preview = await _preview(visit, await _new_path(visit), fields.read(_KINDS, visit.form))
    except Problem as refusal:
        doubt = refusal
    return await visit.form_page(
        "cluster/queue_form.html",
        problem,
        existing=existing,
        doubt=doubt,
        preview=preview,
        whatif=existing and await whatif.panel(visit, existing, preview["edits"] if preview else None),
    )


async def _preview(visit: Visit, path: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The shares of the queue, its siblings and whatever else would change, before and after."""
    written = await visit.call(api.get_configuration)
    saved = written["queues"].get(path, {})
    with checking():
        settings = patched(saved, changes)
        trial = Configuration.model_validate(written | {"queues": written["queues"] | {path: settings}})

    result = await visit.call(api.put_configuration, trial, dry_run=True)
    now = await visit.look(tree.Tree)
    resource = now.resource(visit.form.get("resource", ""))
    rows: list[dict[str, Any]] = []
    for after in result["queues"][1:]:
        before: Mapping[str, Any] = now.queues.get(after["path"], {"fair_share": {}, "steady_share": {}})
        steady = before["steady_share"].get(resource, 0), after["steady_share"].get(resource, 0)
        fair = before["fair_share"].get(resource, 0), after["fair_share"].get(resource, 0)
        sibling = after["path"].rpartition(".")[0] == path.rpartition(".")[0]
        moved = abs(steady[1] - steady[0]) + abs(fair[1] - fair[0])
        if sibling or moved:
            rank = (after["path"] != path, not sibling, -moved)
            rows.append({"path": after["path"], "steady": steady, "fair": fair, "rank": rank})
    old, new = _DEFAULTS | saved, settings.model_dump()
    shown = sorted(sorted(rows, key=lambda row: row["rank"])[:_PREVIEW_ROWS], key=lambda row: row["path"])
    return {
        "path": path,
        "edits": {name: changes[name] for name in changes if new[name] != old[name]},
        "rows": shown,
        "hidden": len(rows) - len(shown),
        "scale": max((amount for row in shown for amount in row["steady"]), default=0) * 1.1,
        "resource": resource,
        "resources": now.resources,
        "capacity": now.capacity.get(resource, 0),
    }
