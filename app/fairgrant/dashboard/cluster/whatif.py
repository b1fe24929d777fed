"""The queue editor's what-if: replaying the past with the settings in the form."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from fairgrant.api.features.replays import WhatIfResult
from fairgrant.api.features.whatifs import WhatIfSpec
from fairgrant.dashboard import charts, fields
from fairgrant.dashboard.visit import Visit
from fairgrant.features.forecasts import routes as api
from fairgrant.server.problems import Problem, invalid_input

ROWS = 12


async def panel(visit: Visit, path: str, changes: Mapping[str, Any] | None) -> dict[str, Any]:
    """Start or cancel a replay if the form asks, and say how it stands. A bad form has no `changes`."""
    form = visit.form
    asked = (changes, *(form.get(name, "") for name in ("period", "nodes", "speculate")))
    digest = hashlib.sha256(repr(asked).encode()).hexdigest()[:16]
    info = problem = None
    try:
        if form.get("replay") == "start" and changes is not None:
            info = await visit.call(api.start_whatif, _spec(visit, path, changes))
            form["tried"] = digest
        elif form.get("whatif"):
            act = api.cancel_whatif if form.get("replay") == "cancel" else api.get_whatif
            info = await visit.call(act, form["whatif"])
    except Problem as refusal:
        problem = refusal
    return {
        "info": info,
        "problem": problem,
        "ready": changes is not None,
        "outdated": form.get("tried") != digest,
        **(_compared(info["result"], path) if info and info["result"] else {}),
    }


def _spec(visit: Visit, path: str, changes: Mapping[str, Any]) -> WhatIfSpec:
    seconds = charts.SPANS.get(visit.form.get("period", ""), charts.SPANS["1d"])
    nodes = fields.read({"nodes": fields.WHOLE}, visit.form).get("nodes", 0)
    try:
        return WhatIfSpec(
            since=datetime.fromtimestamp(visit.now - seconds, UTC),
            queues={path: dict(changes)} if changes else {},
            add_nodes=max(nodes, 0),
            remove_nodes=max(-nodes, 0),
            speculate={"on": True, "off": False}.get(visit.form.get("speculate", "")),
        )
    except ValidationError as error:
        raise invalid_input(error.errors()[:1]) from None


def _compared(result: WhatIfResult, edited: str) -> dict[str, Any]:
    """The edited queues, and those whose waits move most."""
    before, after = result["baseline"]["queues"], result["changed"]["queues"]

    def rank(path: str) -> tuple[bool, float]:
        old, new = (side[path]["mean_task_wait"] if path in side else 0 for side in (before, after))
        return not f"{path}.".startswith(f"{edited}."), -abs(new - old)

    paths = sorted(before.keys() | after.keys(), key=rank)
    rows = [(path, before.get(path), after.get(path)) for path in sorted(paths[:ROWS])]
    return {"rows": rows, "hidden": len(paths) - len(rows)}
