"""A node's orders: read off its grants, then filled in with the commands and items that SQL holds."""

from dataclasses import dataclass, field

from fairgrant.api.orders import Launch, Order, RunOrder, SyncReply
from fairgrant.api.stages import execution_of
from fairgrant.api.sync import SyncRequest
from fairgrant.api.units import to_outer
from fairgrant.core import queries
from fairgrant.core.model import Attempt, Cluster, Grant, Shape
from fairgrant.server.auth.accounts import Accounts
from fairgrant.server.loop import Loop
from fairgrant.server.sql import Sql
from fairgrant.store import environments, publishing
from fairgrant.store.reading import jobs
from fairgrant.store.tables import ITEMS_PER_CHUNK
from fairgrant.translate import Definition


@dataclass(frozen=True, slots=True)
class _Run:
    """What is needed to finish a run order without another look at the core."""

    order: RunOrder
    job: int
    owner: str
    stage_id: int
    stage: str
    shape: Shape
    by_driver: bool
    speculative: bool


@dataclass(slots=True)
class Pending:
    through: int
    orders: list[Order] = field(default_factory=list)
    runs: list[_Run] = field(default_factory=list)


def collect(cluster: Cluster, name: str, message: SyncRequest) -> Pending:
    """Every order that still matters and that the agent has not applied."""
    node, applied = cluster.nodes.by_name.get(name), message["applied"]
    if node is None or (node.agent, node.run) != (message["agent"], message["run"]):
        return Pending(applied)
    pending = Pending(cluster.counters.order)
    for grant in node.grants.values():
        attempt, turn = grant.attempt, grant.turn
        if attempt and turn > applied:
            pending.runs.append(_run(grant, attempt))
            pending.orders.append(pending.runs[-1].order)
        if grant.recall_order > applied:
            pending.orders.append({"kind": "recall", "number": grant.recall_order, "turn": turn})
        if grant.stop_order > applied:
            pending.orders.append({"kind": "stop", "number": grant.stop_order, "turn": turn})
        if attempt and grant.publish_order > applied:
            history = grant.stage.histories.get(attempt.task)
            made = history.attempts if history else attempt.number
            pending.orders.append(
                {"kind": "publish", "number": grant.publish_order, "turn": turn, "attempts": made}
            )
    pending.orders.sort(key=lambda order: order["number"])
    return pending


def _run(grant: Grant, attempt: Attempt) -> _Run:
    stage, job = grant.stage, grant.stage.job
    order: RunOrder = {
        "kind": "run",
        "number": grant.turn,
        "launch": f"{stage.id}-{attempt.task}" if job.driver else str(stage.id),
        "tasks": [
            (attempt.task, attempt.task + 1, attempt.number),
            *((*span, 1) for span in grant.backlog.spans),
        ],
        "items": None,
        "gpus": list(grant.devices),
        "backlog_seconds": 2 * queries.BACKLOG_SECONDS,
        "skip_existing": False,
    }
    by_driver, speculative = job.driver is not None, attempt.copy is not None
    return _Run(order, job.id, job.owner, stage.id, stage.rules.name, grant.shape, by_driver, speculative)


async def reply(
    loop: Loop,
    sql: Sql,
    accounts: Accounts,
    pending: Pending,
    known: list[str],
    stale: list[int],
    hold_seconds: float,
) -> SyncReply:
    launches: dict[str, Launch] = {}
    # As it is before any read, during which the owner could be removed.
    run_as = accounts.run_as
    for run in pending.runs:
        order = run.order
        # Not in the launch, which an agent keeps: a change of account must reach a stage's next task.
        if run.owner in run_as:
            order["account"] = run_as[run.owner]
        if run.by_driver:
            definition = await sql.read(jobs.command, run.stage_id, order["tasks"][0][0])
        else:
            definition = await sql.cached(jobs.definition, run.stage_id)
            order["skip_existing"] = definition["skip_existing"] and not run.speculative
            if definition["has_items"]:
                order["items"] = await _items(sql, run)
            task, _, number = order["tasks"][0]
            if number > 1 and definition["output"] is not None and not definition["ship"]:
                place = run.stage_id, task, number, definition["gang"]
                order["publishers"] = await sql.lookup(publishing.publishers, *place)
        if order["launch"] not in known:
            launch = launches[order["launch"]] = _launch(loop, accounts, run, definition)
            submitter = await sql.cached(environments.submitter_of, run.job)
            if submitter["env"] or submitter["limits"] or submitter["umask"] is not None:
                launch["submitter"] = submitter
    return {
        "cluster": loop.cluster_id,
        "orders": pending.orders,
        "through": pending.through,
        "launches": launches,
        "stale": stale,
        "hold_seconds": hold_seconds,
    }


async def _items(sql: Sql, run: _Run) -> list[str]:
    items: list[str] = []
    for start, stop, _ in run.order["tasks"]:
        for number in range(start // ITEMS_PER_CHUNK, (stop - 1) // ITEMS_PER_CHUNK + 1):
            chunk, base = await sql.cached(jobs.item_chunk, run.stage_id, number), number * ITEMS_PER_CHUNK
            items += chunk[max(start - base, 0) : stop - base]
    return items


def _launch(loop: Loop, accounts: Accounts, run: _Run, definition: Definition) -> Launch:
    launch: Launch = {
        "job": run.job,
        "stage": run.stage,
        "owner": run.owner,
        "execution": execution_of(definition),
        "env": definition["env"],
        "resources": to_outer(dict(run.shape)),
        "output_key": f"{loop.cluster_id[:8]}-{run.stage_id}",
    }
    if ship := definition.get("ship"):
        launch["workspace"] = f"{ship}-{launch['output_key']}" if definition.get("after") else ship
    if run.by_driver or definition["gang"]:
        launch["token"] = accounts.task_token(run.job)
    if script := definition.get("script"):
        launch["script"] = {"text": script["text"], "batch": definition["batch"]}
    if definition.get("gang"):
        launch["gang_size"] = definition["members"]
    return launch
