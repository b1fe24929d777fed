"""Why a job waits, asked of the same checks that decide."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice

from fairgrant.core import lifetimes, limits, placement, scheduler, shares
from fairgrant.core import reasons as why
from fairgrant.core.cluster import Cluster
from fairgrant.core.jobs import Job, Request, Stage
from fairgrant.core.nodes import Node
from fairgrant.core.policies import binding_minimum
from fairgrant.core.queues import Holder, Member, Queue, place_in_line
from fairgrant.core.reservations import Reservations
from fairgrant.core.resources import Amounts, dominant

_MOST_REQUESTS = 20


Shares = Callable[[], Mapping[Queue, Amounts]]


def shares_once(cluster: Cluster) -> Shares:
    """Fair shares cost a pass over every queue, so jobs that are explained together have them in common."""
    return cache(lambda: shares.fair_shares(cluster))


def explain(cluster: Cluster, job: Job, fair: Shares | None = None) -> list[tuple[str | None, why.Reason]]:
    """Each reason, with the stage that it concerns."""
    fair = fair or shares_once(cluster)
    found: list[tuple[str | None, why.Reason]] = []
    if job.cancelling:
        return found
    if job.held:
        found.append((None, why.Held()))
    found += [(None, why.AwaitsJob(other, ending)) for other, ending in job.awaited.items()]
    cluster.root.refresh()
    for stage in job.stages.values():
        if stage.ending is None:
            for reason in _of_stage(cluster, stage, fair):
                if (stage.rules.name, reason) not in found:
                    found.append((stage.rules.name, reason))
    queue, lacks_room = job.queue, any(isinstance(each, why.NoRoom | why.Reserved) for _, each in found)
    preempting = any(claim.request.stage.job.queue is queue for claim in cluster.claims)
    if lacks_room and not preempting and queue.starved_since is not None and queue.preempt_after is not None:
        due = queue.starved_since + queue.preempt_after
        found.append((None, why.Starved(queue.path, max(due - cluster.now, 0))))
    return found


def _of_stage(cluster: Cluster, stage: Stage, fair: Shares) -> Iterator[why.Reason]:
    job, rules = stage.job, stage.rules
    if before := tuple(name for name in rules.after if job.stages[name].ending is None):
        yield why.AwaitsStages(before)
    if delays := [history.due for history in stage.histories.values() if history.due is not None]:
        yield why.RetryDelay(len(delays), max(min(delays) - cluster.now, 0))
    waiting = [each for each in stage.requests.values() if each.tasks and each.purpose != "copy"]
    if waiting and rules.max_running is not None and len(stage.grants) >= rules.max_running:
        yield why.AtMaxRunning(rules.max_running)
    for request in [each for each in waiting if each.wanted][:_MOST_REQUESTS]:
        yield from _of_request(cluster, request, fair)
    if not waiting and (leased := sum(len(grant.backlog) for grant in stage.grants.values())):
        yield why.InBacklog(leased)


def _of_request(cluster: Cluster, request: Request, fair: Shares) -> Iterator[why.Reason]:
    barred: list[why.Reason] = list(placement.explain_accounts(cluster, request))
    if too_soon := lifetimes.explain(cluster, request):
        barred.append(too_soon)
    yield from barred
    if not any(placement.usable(cluster, request)):
        if not barred:
            yield placement.explain_unsuited(cluster, request)
        return
    reservations = (cluster.reservations or Reservations(cluster)).trial()
    reservations.work_out()
    answer = scheduler.examine(cluster, request, reservations)
    if isinstance(answer, why.Reserved) and request.stage.job.queue.backfill == "none":
        answer = replace(answer, backfills=False)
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
    job, nodes = request.stage.job, set(placement.usable(cluster, request))
    first = next((head for head in job.queue.heads() if _could_start(cluster, head)), request)
    if job.queue.backfill == "none" and first.stage.job is not job:
        yield why.NoBackfill(job.queue.path, first.stage.job.id)

    def contends(other: Request) -> bool:
        """Whether it could take room that this request could use."""
        cap = limits.queue_maximum(other)
        capped_apart = cap is not None and cluster.queues[cap.queue] not in job.queue.queues
        shares_nodes = not nodes.isdisjoint(placement.usable(cluster, other))
        return shares_nodes and not capped_apart and _could_start(cluster, other)

    yield from _ahead(request, contends, fair)


def _could_start(cluster: Cluster, request: Request) -> bool:
    cap = limits.queue_maximum(request)
    barred = limits.job_limit(cluster, request.stage.job) or (cap and cap.wanted > cap.maximum)
    return not barred and any(placement.usable(cluster, request))


def _ahead(request: Request, contends: Callable[[Request], bool], fair: Shares) -> Iterator[why.Reason]:
    job = request.stage.job
    line = scheduler.line_of(request)
    for holder in reversed(line.line):
        if holder.parent is None or holder.key is None:
            continue
        ahead = [
            (sibling, head)
            for key, sibling, _ in holder.parent.ranked
            if key < holder.key and isinstance(sibling, Holder)
            for head in islice(filter(contends, sibling.heads()), 1)
        ]
        if ahead:
            ours, theirs = _standing(holder, request, fair()), _standing(*ahead[0], fair())
            users, past = isinstance(holder, Member), bool(holder.parent.half_life)
            yield why.Behind(ours, theirs, len(ahead) - 1, users, past)
    members = line.members.values() if isinstance(line, Queue) else [job.member]
    earlier = {
        other.stage.job.id: key
        for member in members
        for lane in member.lanes.values()
        if any(map(contends, lane.heads()))
        for key, _, other in lane.ranked
        if key < place_in_line(request) and other.stage.job is not job
    }
    if earlier:
        yield why.BehindJobs(min(earlier, key=earlier.__getitem__), len(earlier))


def _standing(holder: Holder, head: Request, fair: Mapping[Queue, Amounts]) -> why.Standing:
    parent, wants = holder.parent, dict(head.kind.shape)
    assert parent is not None
    floor = binding_minimum(holder.contender(head), parent.capacity)
    needy = floor if floor and holder.usage.get(floor, 0) < holder.minimum[floor] else None
    sizes = {name: holder.usage.get(name, 0) + wants[name] for name in parent.rules.policy.measures(wants)}
    name = needy or dominant(sizes, parent.capacity)
    if isinstance(holder, Queue):
        share = fair[holder].get(name, 0)
    else:
        users = parent.holders()
        stakes = [shares.Stake(1, 0, each.usage.get(name, 0) + each.pending.get(name, 0)) for each in users]
        share = shares.divide(fair[parent].get(name, 0), stakes)[users.index(holder)]
    who = holder.path if isinstance(holder, Queue) else holder.name
    return why.Standing(who, name, holder.usage.get(name, 0), share, needy is not None)
