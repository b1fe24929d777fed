"""Reading, draining and resuming nodes."""

from fastapi import APIRouter

from fairgrant.api.views import NodeInfo, Page
from fairgrant.core import commands, queries
from fairgrant.core.model import Cluster, Node
from fairgrant.server import cluster_views
from fairgrant.server.auth import audit
from fairgrant.server.http.parameters import (
    Admin,
    Limit,
    NameCursor,
    NameInPath,
    Person,
    WithEnded,
    page_by_name,
)
from fairgrant.server.loop import Batch, Loop
from fairgrant.server.parts import Use

router = APIRouter(prefix="/nodes", tags=["nodes"])


@router.get("")
async def list_nodes(
    loop: Use[Loop], caller: Person, offline: WithEnded = False, limit: Limit = 100, cursor: NameCursor = None
) -> Page[NodeInfo]:
    """Nodes by name. Those whose agents have left are listed only with `all`."""

    def look(cluster: Cluster) -> Page[NodeInfo]:
        named = [pair for pair in cluster.nodes.by_name.items() if offline or pair[1].presence != "offline"]
        page = page_by_name(named, limit, cursor)
        return {"items": [cluster_views.node(node) for node in page["items"]], "next": page["next"]}

    return await loop.inspect(look)


@router.get("/{name}")
async def get_node(loop: Use[Loop], caller: Person, name: NameInPath) -> NodeInfo:
    """One node."""
    return await loop.inspect(lambda cluster: cluster_views.node(queries.find_node(cluster, name)))


@router.post("/{name}/drain")
async def drain_node(loop: Use[Loop], caller: Admin, name: NameInPath) -> NodeInfo:
    """Give a node no new work. What runs there is left to finish."""
    return await _act(loop, name, commands.Drain(name), audit.Entry(caller, "node.drain", name))


@router.post("/{name}/resume")
async def resume_node(loop: Use[Loop], caller: Admin, name: NameInPath) -> NodeInfo:
    """End a drain, and lift any quarantine."""
    return await _act(loop, name, commands.Resume(name), audit.Entry(caller, "node.resume", name))


@router.delete("/{name}", status_code=204)
async def delete_node(loop: Use[Loop], caller: Admin, name: NameInPath) -> None:
    """Forget a lost or offline node."""
    await _act(loop, name, commands.ForgetNode(name), audit.Entry(caller, "node.remove", name))


async def _act(loop: Loop, name: str, command: commands.Command[None], entry: audit.Entry) -> NodeInfo:
    def apply(batch: Batch) -> Node:
        node = queries.find_node(batch.cluster, name)
        batch.apply(command)
        batch.additions.writes.append(entry)
        return node

    return await loop.change_and_read(apply, lambda _, node: cluster_views.node(node))
