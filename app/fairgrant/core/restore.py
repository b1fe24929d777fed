"""Rebuilding a cluster from what was stored, or from a snapshot.

The caller makes each object with the fields that it had, and these enter it in the indexes. Call them in
the order of this file.
"""

from collections.abc import Mapping

from fairgrant.core.lifecycle import attempts, configure, demand, health, jobs, slots
from fairgrant.core.model import (
    Cluster,
    Ending,
    Grant,
    History,
    Job,
    Node,
    Past,
    Queue,
    QueueRules,
    Request,
    Stage,
)


def add_queue(
    cluster: Cluster, path: str, rules: QueueRules, automatic: bool, pasts: dict[str, Past]
) -> None:
    """Parents first."""
    queue = cluster.queues.get(path) or configure.create(cluster, path, rules, automatic)
    queue.rules, queue.pasts = rules, pasts


def add_node(cluster: Cluster, node: Node) -> None:
    for user, quarantine in node.quarantines.items():
        cluster.at(quarantine.until, health.begin_probation, node, user)
    cluster.touch_node(node)


def settle(cluster: Cluster) -> None:
    """Work out the queues' amounts from the nodes, and open the stages of submitted jobs."""
    configure.settle_queues(cluster)
    jobs.settle(cluster)


def new_job(job_id: int, owner: str, queue: Queue, priority: int, submitted_at: float) -> Job:
    return Job(job_id, owner, queue, jobs.user_in(queue, owner), priority, submitted_at)


def add_job(cluster: Cluster, job: Job, awaited: Mapping[int, Ending | None], admitted: bool = False) -> None:
    """With its stages. `awaited` has the jobs that it still waits for, and how each has ended."""
    jobs.enter(cluster, job, awaited)
    demand.admit(cluster, job, admitted)


def add_history(cluster: Cluster, stage: Stage, task: int, history: History) -> None:
    stage.histories[task] = history
    if history.request:
        history.request.tasks.add(task, task + 1)
    if history.due is not None:
        cluster.at(history.due, attempts.retry_when_due, stage, task)


def add_grant(cluster: Cluster, grant: Grant) -> None:
    grant.request.grants += 1
    grant.node.room.take(grant.shape, grant.devices)
    slots.occupy(cluster, grant)


def add_request(cluster: Cluster, request: Request) -> None:
    demand.enlist(cluster, request)
    if request.stage.rules.speculation:
        cluster.agenda.unreviewed[request.stage] = None


def start_task(cluster: Cluster, request: Request, node: Node, started_at: float) -> None:
    """For a snapshot, whose running tasks are submitted with the rest: start the next as of then."""
    slots.give(cluster, request, node).turn_started_at = started_at


def admit(cluster: Cluster, job: Job) -> None:
    demand.admit(cluster, job, True)
