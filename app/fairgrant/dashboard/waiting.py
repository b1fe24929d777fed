"""Why jobs wait, in short, for lists."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from fairgrant.core import queries
from fairgrant.core.model import Cluster, Job
from fairgrant.server.hooks import Hooks
from fairgrant.server.routes.jobs import reasons

# Explaining takes the scheduler's time, so a list goes without the reasons that do not fit in this.
_LIST_SECONDS = 0.03


def explained(cluster: Cluster, hooks: Hooks, jobs: Iterable[Job]) -> Iterator[tuple[Job, dict[str, Any]]]:
    """What stops each job's ready tasks. Stages that wait their turn are no news."""
    deadline, fair = time.thread_time() + _LIST_SECONDS, queries.shares_once(cluster)
    for job in jobs:
        found = reasons(cluster, hooks, job.id, fair)
        if news := [each for each in found if each["code"] not in ("stage_dependency", "backlog")]:
            # Who is ahead says more than that the nodes are full.
            message = min(news, key=lambda reason: reason["code"] == "no_room")["message"]
            yield job, {"message": message, "brief": message.partition(". ")[0].removesuffix(".")}
        if time.thread_time() > deadline:
            return


def first_reasons(cluster: Cluster, hooks: Hooks, ids: tuple[int, ...]) -> dict[int, dict[str, Any]]:
    live = (cluster.jobs[each] for each in ids if each in cluster.jobs)
    return {job.id: reason for job, reason in explained(cluster, hooks, live)}
