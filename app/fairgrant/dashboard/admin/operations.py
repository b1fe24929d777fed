"""For admins: the server's checks, limits, settings, pruning, backups and the audit."""

import json
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel

from fairgrant.api import units
from fairgrant.api.features.settings import Pruning, SettingsChange
from fairgrant.dashboard import fields
from fairgrant.dashboard.edits import Edit
from fairgrant.dashboard.visit import AdminVisitor, Before, Visit, Word
from fairgrant.features.backups.routes import take_backup
from fairgrant.features.doctor.checks import Doctor
from fairgrant.features.quotas.routes import list_limits
from fairgrant.features.retention import routes as api
from fairgrant.server.problems import Problem, validated
from fairgrant.server.routes import settings
from fairgrant.store.reading.paging import Window

router = APIRouter()

ROWS = 50
_ATTEMPTS_CHECKED = 2000


def _limits(kind: fields.Kind) -> fields.Kind:
    def read(text: str) -> dict[str, Any]:
        pairs = fields.PAIRS.read(text if "=" in text else f"*={text}")
        return {
            user: "unlimited" if it.lower() == "unlimited" else kind.read(it) for user, it in pairs.items()
        }

    def write(limits: dict[str, Any]) -> str:
        return ", ".join(
            f"{user}={it if it == 'unlimited' else kind.write(it)}" for user, it in limits.items()
        )

    return fields.Kind(read, write)


def _span(seconds: float) -> str:
    text = fields.DURATION.write(seconds)
    return f"{text}in" if text.removesuffix("m").isdecimal() else text


SPAN = fields.Kind(units.parse_long_duration, _span)
_SETTINGS = {
    "keep_jobs": SPAN,
    "keep_logs": SPAN,
    "keep_audit": SPAN,
    "max_waiting_jobs": _limits(fields.WHOLE),
    "max_stored_bytes": _limits(fields.SIZE),
    "webhook_hosts": fields.NAMES,
}
_PRUNING = {"older_than": SPAN, "logs_only": fields.FLAG}


class _Preview(BaseModel):
    """What the admin was shown, which comes back with the order to prune."""

    what: Pruning
    at: float
    jobs: int


@router.get("/operations")
async def operations_page(visit: AdminVisitor) -> Response:
    return await _page(visit)


async def _page(visit: Visit, form: str = "", problem: Problem | None = None, **more: Any) -> Response:
    Edit(visit, _SETTINGS, visit.server.settings.current).open()
    every = (await visit.call(list_limits, 10**9))["items"]
    return await visit.form_page(
        "admin/operations.html",
        problem,
        checks=await visit.part(Doctor).examine(visit.caller, _ATTEMPTS_CHECKED),
        limits=sorted(every, key=lambda each: -each["stored_bytes"])[:ROWS],
        more_limits=len(every) > ROWS,
        problems={form: problem},
        **{"pruned": None, "saved": "saved" in visit.query, **more},
    )


@router.post("/operations")
async def save_settings(visit: AdminVisitor) -> Response:
    try:
        given = Edit(visit, _SETTINGS, visit.server.settings.current).changes_to_save()
        for name, old in visit.server.settings.current.items():
            if name in given and isinstance(old, dict):
                given[name] = dict.fromkeys(old) | (given[name] or {})
        await visit.call(settings.change_settings, validated(SettingsChange, given))
    except Problem as problem:
        return await _page(visit, "settings", problem)
    return visit.go(visit.url("operations", saved=1))


@router.post("/operations/prune")
async def prune(visit: AdminVisitor) -> Response:
    """Prunes only if the form is as previewed and no more would go. Otherwise it previews."""
    try:
        what = validated(Pruning, fields.read(_PRUNING, visit.form))
        trial = what.model_copy(update={"dry_run": True})
        seen = _Preview.model_validate_json(visit.form["previewed"]) if "previewed" in visit.form else None
        at = seen.at if seen and seen.what == what else visit.now
        found = await visit.call(api.prune_as_of, trial, at)
        if seen and seen.what == what and found["jobs"] <= seen.jobs:
            return await _page(visit, pruned=await visit.call(api.prune_as_of, what, at), what=what)
    except Problem as problem:
        return await _page(visit, "prune", problem)
    preview = _Preview(what=what, at=at, jobs=found["jobs"]).model_dump_json()
    return await _page(visit, pruned=found, what=trial, preview=preview, outdated=bool(seen))


@router.post("/operations/backup")
async def backup(visit: AdminVisitor) -> Response:
    return await visit.call(take_backup)


@router.get("/operations/audit")
async def audit_page(
    visit: AdminVisitor, user: Word = "", action: Word = "", before: Before = None
) -> Response:
    found = await visit.call(settings.list_audit, Window(ROWS, before), user, action)
    entries = [
        {
            **entry,
            "detail": {key: json.dumps(value, ensure_ascii=False) for key, value in entry["detail"].items()},
        }
        for entry in found["items"]
    ]
    return await visit.page("admin/audit.html", entries=entries, older=found["next"])
