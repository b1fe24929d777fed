"""The limits that stand between a request and a grant, whatever room there is."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from fairgrant.core.model import Cluster, Job, Queue, Request, scaled
from fairgrant.core.model.reasons import JobLimit, QueueAtMaximum
from fairgrant.core.schedule import placement


def barred(cluster: Cluster, job: Job, coming: Iterable[Job] = ()) -> JobLimit | None:
    """What stops the job whatever room there is, were those `coming` before it to start.

    Rounds, claims, preemption, shares and pools all ask this, so a new rule of that kind belongs here.
    """
    if job.admitted:
        return None
    for queue, user, limit in _job_limits(cluster, job):
        scope, path = (queue, queue.path) if queue else (cluster.root, None)
        places = limit - scope.admitted.get(user, 0)
        if places <= 0:
            return JobLimit(path, user, limit)
        for other in takewhile(lambda other: other is not job, coming):
            places -= not other.admitted and scope in other.queue.queues and user in (None, other.owner)
            if not places:
                return JobLimit(path, user, limit, kept_for=other.id)
    return None


def needs_a_place(cluster: Cluster, job: Job) -> bool:
    """Whether its start would count against some limit on running jobs."""
    return not job.admitted and any(_job_limits(cluster, job))


def _job_limits(cluster: Cluster, job: Job) -> Iterator[tuple[Queue | None, str | None, int]]:
    for queue in job.queue.queues:
        if (limit := queue.rules.max_running_jobs) is not None:
            yield queue, None, limit
        if (limit := queue.rules.max_running_jobs_per_user) is not None:
            yield queue, job.owner, limit
    by_user = cluster.rules.max_running_jobs_by_user
    if (limit := by_user.get(job.owner, by_user.get("*"))) is not None:
        yield None, job.owner, limit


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


def could_start(cluster: Cluster, request: Request) -> bool:
    """Whether the request would start if other work made room for it."""
    cap = queue_maximum(request)
    if (cap is not None and cap.wanted > cap.maximum) or barred(cluster, request.stage.job):
        return False
    return any(placement.usable(cluster, request))
