"""A job from submit to its end: dependencies, hold, cancel and retry."""

from collections.abc import Mapping, Sequence

from fairgrant.core.lifecycle import attempts, configure, demand, slots
from fairgrant.core.model import (
    Cluster,
    Condition,
    Ending,
    Job,
    PastAttempts,
    Queue,
    QueueUser,
    Ranges,
    Stage,
    StageRules,
)


def submit(
    cluster: Cluster,
    owner: str,
    queue: Queue,
    stages: Sequence[tuple[StageRules, int]],
    priority: int = 0,
    held: bool = False,
    after: Mapping[int, Ending | None] | None = None,
    outcomes: Mapping[int, Condition] | None = None,
) -> Job:
    """Accept a job, given each stage's rules and size, and how each job that it follows has ended."""
    cluster.counters.job += 1
    job = Job(cluster.counters.job, owner, queue, user_in(queue, owner), priority, cluster.now, held=held)
    job.outcomes = outcomes or None
    for rules, size in stages:
        add_stage(cluster, job, rules, size)
    enter(cluster, job, after or {})
    return job


def add_stage(cluster: Cluster, job: Job, rules: StageRules, size: int) -> Stage:
    cluster.counters.stage += 1
    stage = job.stages[rules.name] = Stage(cluster.counters.stage, job, len(job.stages), rules, size)
    cluster.changes.note(stage)
    return stage


def user_in(queue: Queue, user: str) -> QueueUser:
    if user not in queue.users:
        # Users outlast their jobs, so that a stream of small jobs does not jump the turn of others.
        queue.users[user] = QueueUser(user, queue)
        # The first had no rival, and so no real place.
        next(iter(queue.users.values())).touch()
    return queue.users[user]


def enter(cluster: Cluster, job: Job, after: Mapping[int, Ending | None]) -> None:
    """Make a job live: a new one, one loaded at start, or one that is retried.

    `after` has the jobs that it still waits for. A condition that has once been met stays so.
    """
    cluster.jobs[job.id] = job.queue.jobs[job.id] = job
    job.served = cluster.root.served
    stages = ((stage.rules, stage.size) for stage in job.stages.values())
    job.due = job.submitted_at + cluster.run_times.handicap(job.owner, stages)
    for other, ending in after.items():
        if other in cluster.jobs or not job.accepts(other, ending):
            job.awaited[other] = None if other in cluster.jobs else ending
            cluster.dependants.setdefault(other, {})[job] = None
    for dependant in cluster.dependants.get(job.id, ()):
        dependant.awaited[job.id] = None
    cluster.changes.note(job)
    cluster.agenda.unsettled[job] = None


def hold(cluster: Cluster, job: Job, held: bool) -> None:
    """Stop or resume the starting of tasks. Those that run are left alone."""
    job.held = held
    demand.update_job(cluster, job)
    cluster.agenda.unsettled[job] = None
    for stage in job.stages.values():
        if held:
            for grant in stage.grants.values():
                slots.recall(cluster, grant)
        elif stage.rules.speculation:
            cluster.agenda.unreviewed[stage] = None


def cancel(cluster: Cluster, job: Job) -> None:
    job.cancelling = True
    cluster.changes.note(job)
    cluster.agenda.unsettled[job] = None
    if job.driver:
        job.driver.requests.clear()
        job.driver.version += 1
    for stage in job.stages.values():
        if stage.ending is None:
            cancel_waiting(cluster, stage)
        for grant in list(stage.grants.values()):
            slots.stop(cluster, grant, "cancelled")


def cancel_waiting(cluster: Cluster, stage: Stage) -> None:
    for request in list(stage.requests.values()):
        demand.empty(cluster, request)
    for task in [task for task in stage.histories if task not in stage.running]:
        del stage.histories[task]
        cluster.changes.note_task(stage, task)
    # Tasks in backlogs are counted when they come back, since they may yet have started.
    stage.cancelled += stage.waiting - sum(len(grant.backlog) for grant in stage.grants.values())
    cluster.changes.note(stage)


def retry(cluster: Cluster, job: Job, records: Mapping[int, PastAttempts]) -> None:
    """Reopen a live job's failed and cancelled tasks, each with its full allowance of retries."""
    job.streaks.clear()
    cluster.agenda.unsettled[job] = None
    for stage in job.stages.values():
        # A gang is reopened whole, so not while its last members are being stopped.
        if not (stage.failed or stage.cancelled) or (stage.rules.kind.gang and stage.running):
            continue
        record = records[stage.id]
        busy = Ranges(record.succeeded.spans)
        for task in (*stage.running, *stage.histories):
            busy.add(task, task + 1)
        for grant in stage.grants.values():
            busy.update(grant.backlog)
        if stage.first:
            busy.update(stage.first.tasks)
        stage.failed = stage.cancelled = 0
        stage.ending = None
        cluster.changes.note(stage)
        # A stage that never began is opened whole when its turn comes.
        if len(busy) or record.attempts:
            _reopen(cluster, stage, busy, record)


def _reopen(cluster: Cluster, stage: Stage, busy: Ranges, record: PastAttempts) -> None:
    for task, number in record.attempts.items():
        if task not in busy:
            attempts.history_of(cluster, stage, task, number)
            attempts.requeue(cluster, stage, task)
            busy.add(task, task + 1)
    first = stage.first or demand.open_request(cluster, stage, "first", Ranges())
    first.tasks.update(busy.complement(stage.size))
    demand.enlist(cluster, first)


def settle(cluster: Cluster) -> None:
    """End the stages and jobs that are done, and start what was waiting for them."""
    while cluster.agenda.unsettled:
        due, cluster.agenda.unsettled = cluster.agenda.unsettled, {}
        for job in due:
            if job.ending is None:
                _settle_job(cluster, job)


def _settle_job(cluster: Cluster, job: Job) -> None:
    if job.driver is None or job.cancelling:
        for stage in job.stages.values():
            if stage.ending is None and _advance(cluster, stage):
                cluster.agenda.unsettled[job] = None
        if not job.grants and all(stage.ending for stage in job.stages.values()):
            _end(cluster, job)
    if job.held and not job.grants:
        demand.admit(cluster, job, False)


def _advance(cluster: Cluster, stage: Stage) -> bool:
    """Open or end a stage if its time has come, and say whether it ended."""
    job = stage.job
    if stage.first is None and stage.finished < stage.size and not job.cancelling:
        before = [job.stages[name].ending for name in stage.rules.after]
        if "failed" in before or "cancelled" in before:
            stage.cancelled = stage.size
        elif all(before) and not job.awaited:
            demand.enlist(cluster, demand.open_request(cluster, stage, "first", Ranges([(0, stage.size)])))
    if stage.finished < stage.size:
        return False
    stage.ending = "failed" if stage.failed else "cancelled" if stage.cancelled else "succeeded"
    cluster.changes.note(stage)
    if stage.timing and stage.timing.typical is not None and not job.driver:
        cluster.run_times.learn(job.owner, stage.rules, stage.timing.typical)
    if stage.first:
        demand.close_if_spent(cluster, stage.first)
    return True


def _end(cluster: Cluster, job: Job) -> None:
    endings = {stage.ending for stage in job.stages.values()}
    ending: Ending = "succeeded"
    if job.driver:
        ending = job.driver.verdict or "cancelled"
    elif endings != {"succeeded"}:
        ending = "cancelled" if job.cancelling or "failed" not in endings else "failed"
    job.ending, job.ended_at, job.cancelling, job.held = ending, cluster.now, False, False
    demand.admit(cluster, job, False)
    cluster.changes.note(job)
    del cluster.jobs[job.id], job.queue.jobs[job.id]
    for other in job.awaited:
        del cluster.dependants[other][job]
        if not cluster.dependants[other]:
            del cluster.dependants[other]
    for dependant in cluster.dependants.pop(job.id, ()):
        if dependant.accepts(job.id, ending):
            del dependant.awaited[job.id]
            cluster.agenda.unsettled[dependant] = None
            cluster.changes.note(dependant)
        else:
            dependant.awaited[job.id] = ending
            cluster.dependants.setdefault(job.id, {})[dependant] = None
    configure.remove_if_spent(cluster, job.queue)
