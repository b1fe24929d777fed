"""Driver jobs: a program outside asks for slots under its own keys, and says what runs in them.

Each type of request is a stage, and each command run under a grant is one of its tasks.
"""

from collections.abc import Sequence

from fairgrant.core.lifecycle import access, accounts, demand, jobs, slots
from fairgrant.core.model import (
    Cluster,
    Driver,
    Ending,
    Grant,
    Job,
    Queue,
    Ranges,
    Refusal,
    Request,
    StageRules,
    Wish,
)

MOST_TYPES = 100
MOST_REQUESTS = 100_000


def open_driver(cluster: Cluster, owner: str, queue: Queue, priority: int, heartbeat_timeout: float) -> Job:
    job = jobs.submit(cluster, owner, queue, [], priority=priority)
    job.driver = Driver(heartbeat_timeout)
    return job


def driver_of(job: Job) -> Driver:
    if job.driver is None:
        raise Refusal("conflict", "not_a_driver", f"job {job.id} is an ordinary job, not a driver's")
    if job.cancelling:
        raise Refusal("conflict", "driver_ended", f"job {job.id} is ending; open a new driver")
    return job.driver


def add(cluster: Cluster, job: Job, wishes: Sequence[Wish]) -> None:
    """Queue requests. A key that has been used before is ignored, so a repeat is harmless."""
    driver = driver_of(job)
    fresh = {wish.key: wish for wish in reversed(wishes) if wish.key not in driver.used_keys}
    if len(job.stages.keys() | {wish.type for wish in fresh.values()}) > MOST_TYPES:
        raise Refusal("invalid", "too_many_types", f"a driver has up to {MOST_TYPES} types", "type")
    if len(driver.requests) + len(fresh) > MOST_REQUESTS:
        message = f"a driver has up to {MOST_REQUESTS:,} live requests; release some first"
        raise Refusal("invalid", "too_many_requests", message, "requests")
    for wish in fresh.values():
        access.check_size(job.queue, wish.kind.shape)
    for wish in reversed(fresh.values()):
        stage = job.stages.get(wish.type)
        if stage is None:
            stage = jobs.add_stage(cluster, job, StageRules(wish.type, wish.kind, rerun=False), 0)
        request = demand.open_request(cluster, stage, "driver", Ranges([(0, 1)]))
        request.driver_key, request.kind = wish.key, wish.kind
        request.prefer, request.exclude = wish.prefer, wish.exclude
        request.patient_until = cluster.now + wish.prefer_wait if wish.prefer else 0.0
        driver.requests[wish.key] = request
        driver.used_keys.add(wish.key, wish.key + 1)
        demand.enlist(cluster, request)


def release(cluster: Cluster, job: Job, keys: Sequence[int]) -> None:
    """Cancel waiting requests, and return granted slots. Unknown keys are ignored."""
    driver = driver_of(job)
    grants = granted(job)
    for key in keys:
        request = driver.requests.pop(key, None)
        if request is None and driver.revoked.pop(key, None) is None:
            continue
        driver.version += 1
        cluster.changes.note(job)
        if key in grants:
            slots.stop(cluster, grants[key], "cancelled")
        elif request:
            demand.empty(cluster, request)


def hand_back(cluster: Cluster, job: Job, key: int, new_key: int) -> None:
    """Swap a grant for a request like its own, which excludes that node."""
    driver = driver_of(job)
    if new_key in driver.used_keys:
        if key in driver.requests:
            raise Refusal("conflict", "id_used", f"the request id {new_key} has been used; choose a new one")
        return
    grant = _grant_for(job, key)
    old: Request = grant.request
    banned = {grant.node.name}
    wait = max(old.patient_until - old.created_at, 0)
    add(
        cluster,
        job,
        [Wish(new_key, old.stage.rules.name, old.kind, old.prefer - banned, old.exclude | banned, wait)],
    )
    release(cluster, job, [key])


def run(cluster: Cluster, job: Job, key: int, time_limit: float | None) -> Grant:
    """Start a command under a grant, as the next task of its type."""
    driver = driver_of(job)
    grant = _grant_for(job, key)
    if grant.turn:
        message = f"a command is still running under request {key}; wait for it, or release the request"
        raise Refusal("conflict", "grant_busy", message)
    if grant.node.state != "ready":
        message = f"node {grant.node.name} is {grant.node.state}, so this grant is revoked; ask for another"
        raise Refusal("conflict", "no_grant", message)
    stage = grant.stage
    stage.size += 1
    slots.start_turn(cluster, grant, stage.size - 1, time_limit)
    cluster.changes.note(stage)
    driver.version += 1
    return grant


def close(cluster: Cluster, job: Job, verdict: Ending, missed_heartbeat: bool = False) -> None:
    """End a driver's job, stopping whatever still runs."""
    if job.driver and not job.cancelling:
        job.driver.verdict, job.driver.missed_heartbeat = verdict, missed_heartbeat
        jobs.cancel(cluster, job)


def revoke_idle_grants(cluster: Cluster) -> None:
    """A node that takes no more work lets drivers' commands finish, and then takes their grants back."""
    changes = cluster.changes
    nodes = (cluster.nodes.by_name.get(name) for name in changes.nodes)
    held = [grant for node in nodes if node for grant in node.grants.values()]
    for grant in (*held, *changes.grants):
        node, job = grant.node, grant.stage.job
        idle = not grant.turn and grant.id in node.grants
        if idle and job.driver and (node.state != "ready" or accounts.objection(cluster, job.owner, node)):
            grant.revoked = True
            slots.tell_driver(cluster, grant, "node_unavailable")
            slots.vacate(cluster, grant)


def granted(job: Job) -> dict[int, Grant]:
    return {
        grant.request.driver_key: grant
        for stage in job.stages.values()
        for grant in stage.grants.values()
        if grant.request.driver_key is not None and not grant.stop
    }


def _grant_for(job: Job, key: int) -> Grant:
    request = driver_of(job).requests.get(key)
    grants = request.stage.grants.values() if request else ()
    grant = next((each for each in grants if each.request is request), None)
    if grant is None:
        message = f"request {key} holds no grant: it is waiting, released or revoked; poll for its state"
        raise Refusal("conflict", "no_grant", message)
    return grant
