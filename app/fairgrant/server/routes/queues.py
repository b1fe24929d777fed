"""Reading and changing the queue tree."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Body, Response

from fairgrant import translate
from fairgrant.api import limits
from fairgrant.api.queues import Configuration, QueueSettings, patched
from fairgrant.api.views import ConfigurationChange, ConfigurationResult, Page, QueueInfo
from fairgrant.core import commands, queries
from fairgrant.core.model import Cluster, QueueRules
from fairgrant.server import cluster_views
from fairgrant.server.auth import audit
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.http.parameters import Admin, Limit, NameCursor, Person, QueueInPath, page_by_name
from fairgrant.server.loop import Batch, Loop
from fairgrant.server.parts import Use
from fairgrant.server.problems import Problem, checking

router = APIRouter(tags=["queues"])

_CREATED: dict[int | str, dict[str, Any]] = {201: {"model": QueueInfo, "description": "Created"}}
_DEFAULTS = QueueSettings().model_dump() | Configuration().model_dump()


@router.get("/queues")
async def list_queues(
    loop: Use[Loop], caller: Person, limit: Limit = 100, cursor: NameCursor = None
) -> Page[QueueInfo]:
    """Queues with their settings, use and shares, parents before children."""
    queues = await loop.inspect(cluster_views.queues)
    return page_by_name([(queue["path"], queue) for queue in queues], limit, cursor)


@router.get("/queues/{path}")
async def get_queue(loop: Use[Loop], caller: Person, path: QueueInPath) -> QueueInfo:
    """One queue."""
    return await loop.inspect(lambda cluster: _describe(cluster, path))


@router.put("/queues/{path}", responses=_CREATED)
async def put_queue(
    loop: Use[Loop], caller: Admin, path: QueueInPath, settings: QueueSettings, response: Response
) -> QueueInfo:
    """Create or replace a queue. Read-only fields are ignored."""
    return await _set(loop, caller, path, lambda _: settings, response)


@router.patch("/queues/{path}", responses=_CREATED)
async def patch_queue(
    loop: Use[Loop],
    caller: Admin,
    path: QueueInPath,
    changes: Annotated[dict[str, Any], Body(examples=[{"weight": 2}])],
    response: Response,
) -> QueueInfo:
    """Create a queue, or change the settings that are named. Null restores a default."""
    return await change_queue(loop, caller, path, changes, response, create=True)


async def change_queue(
    loop: Loop, caller: Caller, path: str, changes: Mapping[str, Any], response: Response, *, create: bool
) -> QueueInfo:
    def merged(written: Mapping[str, Any]) -> QueueSettings:
        with checking():
            return patched(written, changes)

    return await _set(loop, caller, path, merged, response, create)


@router.delete("/queues/{path}", status_code=204)
async def delete_queue(loop: Use[Loop], caller: Admin, path: QueueInPath) -> None:
    """Remove a queue that has no children and no live jobs."""
    entry = audit.Entry(caller, "queue.remove", path)

    def apply(batch: Batch) -> None:
        queue = queries.find_queue(batch.cluster, path)
        if path in ("root", queries.DEFAULT_QUEUE):
            raise Problem(409, "queue_needed", f"{path} always exists; to close it, set its submitters")
        if queue.children:
            raise Problem(409, "queue_has_children", f"{path} has queues below it; remove those first")
        if queue.jobs:
            raise Problem(409, "queue_busy", f"{path} has live jobs; wait for them, or cancel them")
        tree = queries.declared_queues(batch.cluster)
        del tree[path]
        batch.apply(commands.Configure(tree))
        entry.add_to(batch, before=dict(queue.rules.written))

    await loop.change(apply)


@router.get("/configuration")
async def get_configuration(loop: Use[Loop], caller: Person) -> dict[str, Any]:
    """Every setting that differs from its default, as a body for `PUT /configuration`."""
    return await loop.inspect(_written)


def _written(cluster: Cluster) -> dict[str, Any]:
    queues = {path: dict(rules.written) for path, rules in sorted(queries.declared_queues(cluster).items())}
    return {"queues": queues, "placement": [], "max_running_jobs_by_user": {}, **cluster.rules.written}


@router.put("/configuration")
async def put_configuration(
    loop: Use[Loop], caller: Admin, configuration: Configuration, dry_run: bool = False
) -> ConfigurationResult:
    """Replace every queue, rule and limit at once, or change nothing."""
    wanted = {
        path: _rules(settings, f"queues.{path}.policy") for path, settings in configuration.queues.items()
    }
    rules = translate.cluster_rules(configuration)
    entry = audit.Entry(caller, "configuration.apply")

    def differences(cluster: Cluster) -> list[ConfigurationChange]:
        before, after = queries.declared_queues(cluster), queries.planned_queues(cluster, wanted)
        old, new = ({path: each.written for path, each in tree.items()} for tree in (before, after))
        paths = [path for path in sorted(old.keys() | new.keys()) if old.get(path) != new.get(path)]
        changes = [_change(path, old.get(path), new.get(path)) for path in paths]
        if cluster.rules.written != rules.written:
            changes.append(_change(None, cluster.rules.written, rules.written))
        # A request that is repeated after a lost reply finds nothing left to change.
        if changes and configuration.based_on is not None and configuration.based_on != _written(cluster):
            message = "the queues were changed after they were read, so nothing was replaced; try again"
            raise Problem(409, "changed_meanwhile", message)
        return changes

    def apply(batch: Batch) -> list[ConfigurationChange]:
        changes = differences(batch.cluster)
        batch.apply(commands.Configure(wanted, rules))
        if changes:
            entry.add_to(batch, changes=changes)
        return changes

    if dry_run:
        return await loop.inspect(
            lambda cluster: {
                "changes": differences(cluster),
                "queues": cluster_views.queues_if(cluster, wanted),
            }
        )
    return await loop.change_and_read(
        apply, lambda batch, changes: {"changes": changes, "queues": cluster_views.queues(batch.cluster)}
    )


def _change(
    path: str | None, before: Mapping[str, Any] | None, after: Mapping[str, Any] | None
) -> ConfigurationChange:
    if before is None or after is None:
        action: Any = "add" if before is None else "remove"
        return {"action": action, "queue": path, "before": dict(before or {}), "after": dict(after or {})}
    old, new = {**_DEFAULTS, **before}, {**_DEFAULTS, **after}
    keys = [key for key in old if old[key] != new[key]]
    return {
        "action": "change",
        "queue": path,
        "before": {key: old[key] for key in keys},
        "after": {key: new[key] for key in keys},
    }


def _rules(settings: QueueSettings, field: str) -> QueueRules:
    with checking(field):
        return translate.queue_rules(settings)


async def _set(
    loop: Loop,
    caller: Caller,
    path: str,
    settings: Callable[[Mapping[str, Any]], QueueSettings],
    response: Response,
    create: bool = True,
) -> QueueInfo:
    entry = audit.Entry(caller, "queue.set", path)

    def apply(batch: Batch) -> None:
        if not create:
            queries.find_queue(batch.cluster, path)
        tree = queries.declared_queues(batch.cluster)
        if path not in tree and len(tree) >= limits.QUEUES:
            raise Problem.invalid(("path", f"there are already {limits.QUEUES:,} queues; remove some"))
        response.status_code = 200 if path in tree else 201
        before = dict(tree[path].written) if path in tree else None
        tree[path] = _rules(settings(before or {}), "policy")
        batch.apply(commands.Configure(tree))
        entry.add_to(batch, before=before, after=dict(tree[path].written))

    return await loop.change_and_read(apply, lambda batch, _: _describe(batch.cluster, path))


def _describe(cluster: Cluster, path: str) -> QueueInfo:
    queries.find_queue(cluster, path)
    return next(queue for queue in cluster_views.queues(cluster) if queue["path"] == path)
