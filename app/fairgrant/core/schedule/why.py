"""Why a job waits, asked of the same checks that decide."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice

from fairgrant.core.lifecycle import lifetimes
from fairgrant.core.model import (
    Amounts,
    Cluster,
    Competitor,
    Job,
    Node,
    Queue,
    QueueUser,
    Request,
    Stage,
    binding_minimum,
    dominant,
    place_in_line,
    reasons,
)
from fairgrant.core.schedule import admission, placement, shares, starvation
from fairgrant.core.schedule.offers import examine
from fairgrant.core.schedule.reservations import Reservations

_MOST_REQUESTS = 20


Shares = Callable[[], Mapping[Queue, Amounts]]


def shares_once(cluster: Cluster) -> Shares:
    """Fair shares cost a pass over every queue, so jobs that are explained together have them in common."""
    return cache(lambda: shares.fair_shares(cluster))


def explain(
    cluster: Cluster, job: Job, fair: Shares | None = None
) -> list[tuple[str | None, reasons.Reason]]:
    """Each reason, with the stage that it concerns."""
    fair = fair or shares_once(cluster)
    found: list[tuple[str | None, reasons.Reason]] = []
    if job.cancelling:
        return found
    if job.held:
        found.append((None, reasons.Held()))
    found += [(None, reasons.AwaitsJob(other, ending)) for other, ending in job.awaited.items()]
    cluster.root.refresh()
    for stage in job.stages.values():
        if stage.ending is None:
            for reason in _of_stage(cluster, stage, fair):
                if (stage.rules.name, reason) not in found:
                    found.append((stage.rules.name, reason))
    queue, lacks_room = (
        job.queue,
        any(isinstance(each, reasons.NoRoom | reasons.Reserved) for _, each in found),
    )
    preempting = any(claim.request.stage.job.queue is queue for claim in cluster.claims)
    if lacks_room and not preempting and queue.starved_since is not None and queue.preempt_after is not None:
        due = queue.starved_since + queue.preempt_after
        found.append((None, reasons.Starved(queue.path, max(due - cluster.now, 0))))
    return found


def _of_stage(cluster: Cluster, stage: Stage, fair: Shares) -> Iterator[reasons.Reason]:
    job, rules = stage.job, stage.rules
    if before := tuple(name for name in rules.after if job.stages[name].ending is None):
        yield reasons.AwaitsStages(before)
    if delays := [history.due for history in stage.histories.values() if history.due is not None]:
        yield reasons.RetryDelay(len(delays), max(min(delays) - cluster.now, 0))
    waiting = [each for each in stage.requests.values() if each.tasks and each.purpose != "copy"]
    if waiting and rules.max_running is not None and len(stage.grants) >= rules.max_running:
        yield reasons.AtMaxRunning(rules.max_running)
    for request in [each for each in waiting if each.wanted][:_MOST_REQUESTS]:
        yield from _of_request(cluster, request, fair)
    if not waiting and (leased := sum(len(grant.backlog) for grant in stage.grants.values())):
        yield reasons.InBacklog(leased)


def _of_request(cluster: Cluster, request: Request, fair: Shares) -> Iterator[reasons.Reason]:
    barred: list[reasons.Reason] = list(placement.explain_accounts(cluster, request))
    if too_soon := lifetimes.explain(cluster, request):
        barred.append(too_soon)
    yield from barred
    if not any(placement.usable(cluster, request)):
        if not barred:
            yield placement.explain_unsuited(cluster, request)
        return
    reservations = Reservations(cluster, cluster.reservations)
    reservations.work_out()
    answer = examine(cluster, request, reservations)
    if isinstance(answer, reasons.Reserved) and request.stage.job.queue.backfill == "none":
        answer = replace(answer, backfills=False)
    if not isinstance(answer, dict):
        yield answer
    if isinstance(answer, reasons.Barred):
        return
    starts = {
        place.name: reservation.start
        for place, reservation in reservations.made.items()
        if reservation.request is request and isinstance(place, Node)
    }
    if starts:
        preempting = any(claim.request is request for claim in cluster.claims)
        yield reasons.HoldsReservation(
            tuple(starts), max(*starts.values(), cluster.now) - cluster.now, preempting
        )
        return
    job, nodes = request.stage.job, set(placement.usable(cluster, request))
    first = next((head for head in job.queue.heads() if admission.could_start(cluster, head)), request)
    if job.queue.backfill == "none" and first.stage.job is not job:
        yield reasons.NoBackfill(job.queue.path, first.stage.job.id)

    def contends(other: Request) -> bool:
        """Whether it could take room that this request could use."""
        cap = admission.queue_maximum(other)
        capped_apart = cap is not None and cluster.queues[cap.queue] not in job.queue.queues
        shares_nodes = not nodes.isdisjoint(placement.usable(cluster, other))
        return shares_nodes and not capped_apart and admission.could_start(cluster, other)

    yield from _ahead(request, contends, fair)


def _ahead(request: Request, contends: Callable[[Request], bool], fair: Shares) -> Iterator[reasons.Reason]:
    job = request.stage.job
    line = starvation.line_of(request)
    for competitor in reversed(line.lineage):
        if competitor.parent is None or competitor.key is None:
            continue
        ahead = [
            (sibling, head)
            for key, sibling, _ in competitor.parent.ranked
            if key < competitor.key and isinstance(sibling, Competitor)
            for head in islice(filter(contends, sibling.heads()), 1)
        ]
        if ahead:
            ours, theirs = _standing(competitor, request, fair()), _standing(*ahead[0], fair())
            are_users, past = isinstance(competitor, QueueUser), bool(competitor.parent.half_life)
            yield reasons.Behind(ours, theirs, len(ahead) - 1, are_users, past)
    users = line.users.values() if isinstance(line, Queue) else [job.user]
    earlier = {
        other.stage.job.id: key
        for user in users
        for group in user.groups.values()
        if any(map(contends, group.heads()))
        for key, _, other in group.ranked
        if key < place_in_line(request) and other.stage.job is not job
    }
    if earlier:
        yield reasons.BehindJobs(min(earlier, key=earlier.__getitem__), len(earlier))


def _standing(competitor: Competitor, head: Request, fair: Mapping[Queue, Amounts]) -> reasons.Standing:
    parent, wants = competitor.parent, dict(head.kind.shape)
    assert parent is not None
    floor = binding_minimum(competitor.contender(head), parent.capacity)
    needy = floor if floor and competitor.usage.get(floor, 0) < competitor.minimum[floor] else None
    sizes = {
        name: competitor.usage.get(name, 0) + wants[name] for name in parent.rules.policy.measures(wants)
    }
    name = needy or dominant(sizes, parent.capacity)
    if isinstance(competitor, Queue):
        share = fair[competitor].get(name, 0)
    else:
        users = parent.competitors()
        stakes = [shares.Stake(1, 0, each.usage.get(name, 0) + each.pending.get(name, 0)) for each in users]
        share = shares.divide(fair[parent].get(name, 0), stakes)[users.index(competitor)]
    who = competitor.path if isinstance(competitor, Queue) else competitor.name
    return reasons.Standing(who, name, competitor.usage.get(name, 0), share, needy is not None)
