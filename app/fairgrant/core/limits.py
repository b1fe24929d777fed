"""The limits that stand between a request and a grant, whatever room there is."""

from fairgrant.core.cluster import Cluster
from fairgrant.core.jobs import Job, Request
from fairgrant.core.reasons import JobLimit, QueueAtMaximum
from fairgrant.core.resources import scaled


def job_limit(cluster: Cluster, job: Job, coming: int = 0) -> JobLimit | None:
    """The limit on running jobs that this one would pass, were `coming` others to start before it."""
    if job.admitted:
        return None
    for queue in job.queue.queues:
        rules = queue.rules
        for user, limit in ((None, rules.max_running_jobs), (job.owner, rules.max_running_jobs_per_user)):
            if limit is not None and queue.admitted.get(user, 0) + coming >= limit:
                return JobLimit(queue.path, user, limit)
    by_user = cluster.rules.max_running_jobs_by_user
    limit = by_user.get(job.owner, by_user.get("*"))
    if limit is not None and cluster.root.admitted.get(job.owner, 0) + coming >= limit:
        return JobLimit(None, job.owner, limit)
    return None


def queue_maximum(request: Request) -> QueueAtMaximum | None:
    """The maximum that one more slot, or gang, would pass. One that it alone would pass comes first."""
    found, kind = None, request.kind
    for queue in request.stage.job.queue.queues:
        if not queue.maximum:
            continue
        for name, amount in scaled(kind.shape, kind.gang or 1):
            maximum, used = queue.maximum.get(name), queue.usage.get(name, 0)
            if maximum is not None and used + amount > maximum and (found is None or amount > maximum):
                found = QueueAtMaximum(queue.path, name, maximum, used, amount, bool(kind.gang))
    return found
