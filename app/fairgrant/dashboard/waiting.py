"""Why jobs wait, in short, for lists."""

from typing import Any

from fairgrant.core import why
from fairgrant.core.cluster import Cluster
from fairgrant.core.jobs import Job
from fairgrant.server import wording


def first_reason(cluster: Cluster, job: Job) -> dict[str, Any] | None:
    """What stops its tasks that are ready. Stages that wait their turn are no news."""
    worded = [wording.word(reason, job.id) for _, reason in why.explain(cluster, job)]
    reasons = [(code, message) for code, message in worded if code not in ("stage_dependency", "backlog")]
    if not reasons:
        return None
    # Who is ahead says more than that the nodes are full.
    code, message = min(reasons, key=lambda reason: reason[0] == "no_room")
    return {"code": code, "message": message, "brief": message.partition(". ")[0].removesuffix(".")}


def reasons(cluster: Cluster, ids: tuple[int, ...]) -> dict[int, dict[str, Any] | None]:
    return {each: first_reason(cluster, cluster.jobs[each]) for each in ids if each in cluster.jobs}
