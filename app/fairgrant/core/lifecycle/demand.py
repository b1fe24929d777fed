"""Requests: opening and closing them, and keeping the tree's demand in step with what they want."""

import math

from fairgrant.core.model import Cluster, Job, KindGroup, Purpose, QueueUser, Ranges, Request, Stage, add


def open_request(cluster: Cluster, stage: Stage, purpose: Purpose, tasks: Ranges) -> Request:
    """A new request. Give it its nodes, then call `enlist`."""
    cluster.counters.request += 1
    return Request(cluster.counters.request, stage, purpose, tasks, cluster.now)


def enlist(cluster: Cluster, request: Request) -> None:
    stage = request.stage
    stage.requests[request.id] = request
    if request.purpose == "first":
        stage.first = request
    elif request.purpose == "retry":
        stage.retries[request.avoid] = request
    elif request.copy and request.tasks:
        stage.copies[request.copy.task] = request
        cluster.copies[request] = None
    if cluster.now < request.patient_until < math.inf:
        cluster.at(request.patient_until)
    update(cluster, request)


def update(cluster: Cluster, request: Request) -> None:
    """Take note that a request's tasks or grants have changed."""
    stage = request.stage
    cluster.changes.note(request)
    if request.copy and not request.tasks and request in cluster.copies:
        del cluster.copies[request], stage.copies[request.copy.task]
    if stage.rules.max_running is None:
        _want(cluster, request, len(request.tasks))
    else:
        _share_out_headroom(cluster, stage, stage.rules.max_running)


def close_if_spent(cluster: Cluster, request: Request) -> None:
    stage = request.stage
    if request.tasks or request.grants or request.ended_at is not None:
        return
    if request is stage.first and stage.ending is None:
        return
    request.ended_at = cluster.now
    cluster.changes.note(request)
    del stage.requests[request.id]
    if request is stage.first:
        stage.first = None
    elif stage.retries.get(request.avoid) is request:
        del stage.retries[request.avoid]


def empty(cluster: Cluster, request: Request) -> Ranges:
    """Take back what a request still waits for."""
    tasks, request.tasks = request.tasks, Ranges()
    update(cluster, request)
    if request.copy and request.copy.outcome == "waiting":
        request.copy.outcome, request.copy.ended_at = "withdrawn", cluster.now
    close_if_spent(cluster, request)
    return tasks


def update_job(cluster: Cluster, job: Job) -> None:
    """Take note that a job was held, released or admitted."""
    cluster.changes.note(job)
    for stage in job.stages.values():
        for request in list(stage.requests.values()):
            _want(cluster, request, 0)
            update(cluster, request)


def admit(cluster: Cluster, job: Job, admitted: bool) -> None:
    """Count a job against the limits on running jobs, or stop counting it."""
    if job.admitted == admitted:
        return
    job.admitted = admitted
    for queue in job.queue.queues:
        for key in (None, job.owner):
            queue.admitted[key] = queue.admitted.get(key, 0) + (1 if admitted else -1)
    if not admitted:
        for user in (job.user, *cluster.at_limit.pop(job.owner, ())):
            user.wake()
    update_job(cluster, job)


def _share_out_headroom(cluster: Cluster, stage: Stage, max_running: int) -> None:
    headroom = max(max_running - len(stage.grants), 0)
    for request in sorted(stage.requests.values(), key=lambda each: each.order):
        if request.purpose != "copy":
            _want(cluster, request, min(len(request.tasks), headroom))
            headroom -= request.wanted


def _count_group(user: QueueUser, group: KindGroup, change: int) -> None:
    for competitor in user.lineage if group.admitted else ():
        competitor.admitted_groups += change


def _want(cluster: Cluster, request: Request, slots: int) -> None:
    job = request.stage.job
    # Copies stand outside the line: they take only what is left when it has been served.
    if job.held or request.purpose == "copy":
        slots = 0
    change = slots - request.wanted
    if not change:
        return
    user, kind = job.user, request.kind
    if request.group is None:
        group = user.groups.get((kind, job.admitted))
        if group is None:
            group = user.groups[kind, job.admitted] = KindGroup(user, kind, job.admitted)
            _count_group(user, group, 1)
        request.join(group)
    assert request.group is not None
    group = request.group
    if not (slots and request.wanted):
        for competitor in user.lineage:
            competitor.count_waiting(kind, request.stage.rules.time_limit or math.inf, 1 if slots else -1)
    request.wanted = slots
    group.wanted += change
    if not slots:
        request.leave()
    if not group.wanted:
        del user.groups[kind, group.admitted]
        _count_group(user, group, -1)
    for competitor in user.lineage:
        add(competitor.pending, kind.shape, change)
    user.wake()
    if total := cluster.wanted.get(kind, 0) + change:
        cluster.wanted[kind] = total
    else:
        del cluster.wanted[kind]
