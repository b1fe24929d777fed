"""Why a job waits, asked of the same checks that decide."""

from collections.abc import Iterator

from fairgrant.core import placement, scheduler
from fairgrant.core import reasons as why
from fairgrant.core.cluster import Cluster
from fairgrant.core.jobs import Job, Request, Stage
from fairgrant.core.nodes import Node
from fairgrant.core.policies import binding_minimum
from fairgrant.core.queues import Holder, Member, Queue, place_in_line
from fairgrant.core.reservations import Reservations

_MOST_REQUESTS = 20


def explain(cluster: Cluster, job: Job) -> list[tuple[str | None, why.Reason]]:
    """Each reason, with the stage that it concerns."""
    found: list[tuple[str | None, why.Reason]] = []
    if job.cancelling:
        return found
    if job.held:
        found.append((None, why.Held()))
    found += [(None, why.AwaitsJob(other, ending)) for other, ending in job.awaited.items()]
    cluster.root.refresh()
    for stage in job.stages.values():
        if stage.ending is None:
            for reason in _of_stage(cluster, stage):
                if (stage.rules.name, reason) not in found:
                    found.append((stage.rules.name, reason))
    return found


def _of_stage(cluster: Cluster, stage: Stage) -> Iterator[why.Reason]:
    job, rules = stage.job, stage.rules
    if before := tuple(name for name in rules.after if job.stages[name].ending is None):
        yield why.AwaitsStages(before)
    if delays := [history.due for history in stage.histories.values() if history.due is not None]:
        yield why.RetryDelay(len(delays), max(min(delays) - cluster.now, 0))
    waiting = [each for each in stage.requests.values() if each.tasks and each.purpose != "copy"]
    if waiting and rules.max_running is not None and len(stage.grants) >= rules.max_running:
        yield why.AtMaxRunning(rules.max_running)
    for request in [each for each in waiting if each.wanted][:_MOST_REQUESTS]:
        yield from _of_request(cluster, request)
    if not waiting and (leased := sum(len(grant.backlog) for grant in stage.grants.values())):
        yield why.InBacklog(leased)


def _of_request(cluster: Cluster, request: Request) -> Iterator[why.Reason]:
    if not any(placement.usable(cluster, request)):
        yield placement.explain_unsuited(cluster, request)
        return
    reservations = cluster.reservations or Reservations(cluster)
    reservations.work_out()
    answer = scheduler.examine(cluster, request, reservations)
    if not isinstance(answer, dict):
        yield answer
    if isinstance(answer, why.JobLimit):
        return
    starts = {
        place.name: reservation.start
        for place, reservation in reservations.made.items()
        if reservation.request is request and isinstance(place, Node)
    }
    if starts:
        preempting = any(claim.request is request for claim in cluster.claims)
        yield why.HoldsReservation(
            tuple(starts), max(*starts.values(), cluster.now) - cluster.now, preempting
        )
        return
    job = request.stage.job
    first = next((head for head in job.queue.heads() if any(placement.usable(cluster, head))), request)
    if job.queue.backfill == "none" and first.stage.job is not job:
        yield why.NoBackfill(job.queue.path, first.stage.job.id)
    yield from _ahead(cluster, request)


def _ahead(cluster: Cluster, request: Request) -> Iterator[why.Reason]:
    job = request.stage.job
    line = scheduler.line_of(request)
    for holder in reversed(line.line):
        if holder.parent is None or holder.key is None:
            continue
        ahead = [
            (sibling, head)
            for key, sibling, head in holder.parent.ranked
            if key < holder.key and isinstance(sibling, Holder) and cluster.nodes.suitable(head.kind)
        ]
        if ahead:
            ours, theirs = _standing(holder, request), _standing(*ahead[0])
            yield why.Behind(ours, theirs, len(ahead) - 1, isinstance(holder, Member))
    members = line.members.values() if isinstance(line, Queue) else [job.member]
    earlier = {
        other.stage.job.id: key
        for member in members
        for lane in member.lanes.values()
        if cluster.nodes.suitable(lane.kind)
        for key, _, other in lane.ranked
        if key < place_in_line(request) and other.stage.job is not job
    }
    if earlier:
        yield why.BehindJobs(min(earlier, key=earlier.__getitem__), len(earlier))


def _standing(holder: Holder, head: Request) -> why.Standing:
    assert holder.parent is not None
    capacity = holder.parent.capacity
    used = max(
        (amount / capacity[name] for name, amount in holder.usage.items() if name in capacity), default=0
    )
    entitled = 1.0
    for each in holder.line:
        if each.parent:
            active = sum(other.weight for other in each.parent.holders() if other.usage or other.pending)
            entitled *= each.weight / active if active else 0
    floor = binding_minimum(holder.contender(head), capacity)
    below = floor is not None and holder.usage.get(floor, 0) < holder.minimum[floor]
    return why.Standing(holder.path if isinstance(holder, Queue) else holder.name, used, entitled, below)
