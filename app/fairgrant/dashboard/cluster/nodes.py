"""Nodes, one node, and draining."""

from collections import Counter
from itertools import islice
from typing import Any, Literal

from fastapi import APIRouter, Response

from fairgrant.api.units import to_outer
from fairgrant.connection import local
from fairgrant.core import queries
from fairgrant.core.model import DEVICE, Cluster, Node
from fairgrant.dashboard import formats
from fairgrant.dashboard import queries as pages
from fairgrant.dashboard.visit import AdminVisitor, PageNumber, Visitor, Word
from fairgrant.features.pools.routes import list_pools
from fairgrant.server import cluster_views
from fairgrant.server.http.parameters import NameInPath
from fairgrant.server.routes import nodes as api

router = APIRouter()

ROWS = 50
_GRANTS = 200
_HOLDERS = 8
_URGENCY = ("lost", "quarantined", "draining", "drained", "ready", "offline")


def _describe(node: Node) -> dict[str, Any]:
    """With what each queue holds there, and its percentage of each GPU."""
    held: dict[str, Counter[str]] = {}
    devices: list[Counter[str]] = [Counter() for _ in node.room.devices]
    for grant in node.grants.values():
        path, shape = grant.stage.job.queue.path, dict(grant.shape)
        held.setdefault(path, Counter()).update(shape)
        for device in grant.devices:
            devices[device][path] += min(shape["gpu"], DEVICE) * 100 // DEVICE
    by_queue = {path: to_outer(amounts) for path, amounts in sorted(held.items())}
    return {**cluster_views.node(node), "by_queue": by_queue, "by_device": devices, "paces": list(node.paces)}


def _listing(cluster: Cluster, search: str, state: str, page: int) -> dict[str, Any]:
    def matches(node: Node) -> bool:
        labels = (f"{key}={value}" for key, value in node.offer.labels.items())
        return not search or any(search in text.lower() for text in (node.name, *labels))

    every = cluster.nodes.by_name.values()
    found = [node for node in every if state in ("", node.state) and matches(node)]
    found.sort(key=lambda node: (_URGENCY.index(node.state), node.name))
    nodes = [_describe(node) for node in found[(page - 1) * ROWS : page * ROWS]]
    counts: Counter[str] = Counter(node.state for node in every)
    return {
        "nodes": nodes,
        "more": len(found) > page * ROWS,
        "states": {name: counts[name] for name in _URGENCY if counts[name]},
        "resources": formats.in_order({name for node in nodes for name, n in node["capacity"].items() if n}),
        "capacity": to_outer(cluster.nodes.capacity),
    }


def _one(cluster: Cluster, name: str) -> dict[str, Any]:
    node = queries.find_node(cluster, name)
    grants = [
        {
            "id": grant.id,
            "job": grant.stage.job.id,
            "queue": grant.stage.job.queue.path,
            "stage": grant.stage.rules.name,
            "task": grant.attempt.task if grant.attempt else None,
            "copy": grant.request.purpose == "copy",
            "resources": to_outer(dict(grant.shape)),
            "gpus": grant.devices,
            "stopping": bool(grant.stop),
            "granted_at": grant.granted_at,
        }
        for grant in islice(node.grants.values(), _GRANTS)
    ]
    return {"node": _describe(node), "grants": grants}


@router.get("/nodes")
async def nodes_page(visit: Visitor, search: Word = "", state: Word = "", page: PageNumber = 1) -> Response:
    return await visit.page(
        "cluster/nodes.html",
        **await visit.look(_listing, search.strip().lower(), state, page),
        pools=(await visit.call(list_pools))["items"],
        state=state,
        page=page,
        server_url=str(visit.request.base_url).rstrip("/"),
        ca_fingerprint=visit.server.ca_fingerprint,
        loopback=visit.request.url.hostname in ("127.0.0.1", "localhost", "::1"),
        token_file=local.token_file(visit.server.data, "agent") if visit.caller.admin else None,
    )


@router.get("/nodes/{name}")
async def node_page(visit: Visitor, name: NameInPath) -> Response:
    found = await visit.look(_one, name)
    holders = [holder for device in found["node"]["gpus"] for holder in device["holders"][:_HOLDERS]]
    names = await visit.read(pages.job_names, tuple({each["job"] for each in (*found["grants"], *holders)}))
    return await visit.page("cluster/node.html", **found, names=names, most_holders=_HOLDERS)


@router.post("/nodes/{name}/{action}")
async def control(
    visit: AdminVisitor, name: NameInPath, action: Literal["drain", "resume", "remove"]
) -> Response:
    if action == "remove":
        await visit.call(api.delete_node, name)
        return visit.go(visit.url("nodes"))
    await visit.call(api.drain_node if action == "drain" else api.resume_node, name)
    return visit.go_back()
