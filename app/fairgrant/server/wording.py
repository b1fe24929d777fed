"""The core's reasons in plain words, each with its numbers and a remedy."""

import math
from collections.abc import Iterable
from typing import assert_never

from fairgrant.api.units import format_duration, format_resources, to_outer
from fairgrant.core.model import Kind, reasons


def word(reason: reasons.Reason, job: int) -> tuple[str, str]:
    """A stable code, and a message."""
    match reason:
        case reasons.Held():
            return "held", f"The job is on hold. `fairgrant release {job}` lets it start."
        case reasons.AwaitsJob(other, None):
            return (
                "dependency",
                f"It runs after job {other}, which has not ended. See `fairgrant why {other}`.",
            )
        case reasons.AwaitsJob(other, "succeeded"):
            return (
                "dependency_failed",
                f"It runs only if job {other} fails, which succeeded. Cancel this job.",
            )
        case reasons.AwaitsJob(other, ending):
            outcome = "failed" if ending == "failed" else "was cancelled"
            remedy = f"Run `fairgrant retry {other}`, or cancel this job."
            return "dependency_failed", f"It runs after job {other}, which {outcome}. {remedy}"
        case reasons.AwaitsStages(stages):
            return "stage_dependency", f"It runs once {named(stages)} {_has(len(stages))} succeeded."
        case reasons.RetryDelay(tasks, seconds):
            return (
                "retry_delay",
                f"{_count(tasks, 'task')} failed, and the next retry is in {span(seconds)}.",
            )
        case reasons.AtMaxRunning(limit):
            return (
                "max_running",
                f"It is at its own max_running of {limit}. The next task starts when one ends.",
            )
        case reasons.InBacklog(tasks):
            return "backlog", f"{_count(tasks, 'task')} will start in a moment, from the nodes' backlogs."
        case reasons.JobLimit():
            return _job_limit(reason)
        case reasons.QueueAtMaximum():
            return _queue_maximum(reason)
        case reasons.NoNodeSuits():
            return _no_node_suits(reason)
        case reasons.Unmapped(user, nodes, str(account)):
            return "unmapped_user", (
                f"The agent on {named(nodes)} can run tasks only as its own account, {account}, which would "
                f"let {user} read its files and tokens. An admin can start it as root and give {user} an "
                "account, or start it with --trust-everyone to share this one."
            )
        case reasons.Unmapped(user, nodes):
            return "unmapped_user", (
                f"{user} has no account to run as on {named(nodes)}, where the agent is root. An admin can "
                f"give one with `fairgrant users set {user} --account NAME`, or start the agent with "
                f"--trust-everyone to let {user} run as root."
            )
        case reasons.AccountUnusable(user, nodes, message, seconds):
            return "no_account", (
                f"The tasks of {user} cannot start on {named(nodes)}: {message}. The next try is in "
                f"{span(seconds)}, or after `fairgrant nodes resume {nodes[0]}`."
            )
        case reasons.EndsTooSoon(nodes, longest, needed, has_limit):
            needs = "its time limit is" if has_limit else "its tasks take about"
            return "node_ends_soon", (
                f"{named(nodes)} will end within {span(longest)}, and {needs} {span(needed)}. "
                "It waits for a node that lasts longer; a shorter --time-limit would fit."
            )
        case reasons.GangTooLarge():
            return _gang_too_large(reason)
        case reasons.NoRoom(kind, members) if kind.gang:
            return "no_room", (
                f"The gang needs {_slots(kind)} at once, and there is room for {members:,}. "
                "It starts as running tasks end."
            )
        case reasons.NoRoom(kind):
            return (
                "no_room",
                f"No node that it can use has {_size(kind)} free. It starts as running tasks end.",
            )
        case reasons.AwaitsBetterNode(prefer, avoid, seconds):
            wish = f"a preferred node ({named(prefer)})" if prefer else f"a node other than {named(avoid)}"
            return "preferred_node", f"It waits up to {span(seconds)} more for {wish}, then takes any."
        case reasons.Reserved():
            return _reserved(reason)
        case reasons.HoldsReservation(nodes, seconds, preempting):
            when = "when enough tasks there end" if seconds == math.inf else f"within {span(seconds)}"
            when = "once the tasks being preempted there have stopped" if preempting else when
            return (
                "reservation",
                f"It is next in line: room is reserved for it on {named(nodes)}, and is free {when}.",
            )
        case reasons.Starved(queue, seconds):
            prospect = (
                f"it preempts other queues' tasks in {span(seconds)}, unless it has its share by then"
                if seconds
                else "no preemption would make room: the tasks in the way are protected or within their share"
            )
            return "starved", f"Queue {_short(queue)} is below its share, and {prospect}."
        case reasons.NoBackfill(queue, first):
            return "no_backfill", (
                f"Job {first} is first in {_short(queue)}, whose backfill is none, so nothing passes it. "
                "Use another queue, or ask an admin for easy backfill."
            )
        case reasons.Behind():
            return _behind(reason)
        case reasons.BehindJobs(first, count):
            return "behind_jobs", (
                f"{_count(count, 'job')} in the same line {'goes' if count == 1 else 'go'} first, "
                f"by priority and then by turn, starting with job {first}. "
                "A higher --priority would pass them."
            )
    assert_never(reason)


def _job_limit(reason: reasons.JobLimit) -> tuple[str, str]:
    jobs = _count(reason.limit, "running job")
    remedy = "It starts when one ends, or when an admin raises the limit."
    if not reason.limit:
        remedy = "Use another queue, or ask an admin to raise the limit."
    elif reason.kept_for:
        remedy = f"That counts job {reason.kept_for}, which is ahead and waits for room. {remedy}"
    if reason.user is None:
        return "queue_job_limit", f"Queue {_short(reason.queue or '')} is at its limit of {jobs}. {remedy}"
    where = f"in {_short(reason.queue)}" if reason.queue else "across all queues"
    return "user_job_limit", f"{reason.user} is at the limit of {jobs} per user {where}. {remedy}"


def _queue_maximum(reason: reasons.QueueAtMaximum) -> tuple[str, str]:
    most, used, wanted = (_amount(reason.resource, n) for n in (reason.maximum, reason.used, reason.wanted))
    needs = f"{'the gang' if reason.gang else 'a task'} needs {wanted}"
    if reason.wanted > reason.maximum:
        return "exceeds_queue_max", (
            f"Queue {_short(reason.queue)} has a maximum of {most}, and {needs}. "
            "Ask for less, use another queue, or have an admin raise the maximum."
        )
    return "queue_at_max", (
        f"Queue {_short(reason.queue)} is at its maximum: it holds {used} of {most}, and {needs}. "
        "It starts as the queue's tasks end, or when an admin raises the maximum."
    )


def _no_node_suits(reason: reasons.NoNodeSuits) -> tuple[str, str]:
    if reason.unavailable:
        nodes = named(f"{name} is {state}" for name, state in reason.unavailable)
        remedy = "Bring one back (`fairgrant nodes resume`), or add a node."
        if all(state == "excluded" for _, state in reason.unavailable):
            remedy = "Submit without --exclude, or add a node."
        return (
            "nodes_unavailable",
            f"No node that could hold {_size(reason.kind)} is available: {nodes}. {remedy}",
        )
    if not reason.nodes:
        return "no_nodes", "No node is ready. Start one with `fairgrant agent`."
    labels = ", ".join(f"{key}={value}" for key, value in reason.kind.labels)
    if not reason.labelled:
        return "no_matching_label", (
            f"No node has the label {labels}. Start an agent with that --label, or submit without --require."
        )
    short = {name: reason.largest[name] for name, amount in reason.kind.unit if amount > reason.largest[name]}
    cause = (
        f"the most on any is {format_resources(to_outer(short))}" if short else "none has all of it at once"
    )
    return "no_node_fits", (
        f"No node{f' with {labels}' if labels else ''} is large enough for {_size(reason.kind)}: {cause}. "
        "Ask for less, or add a larger node."
    )


def _gang_too_large(reason: reasons.GangTooLarge) -> tuple[str, str]:
    missing = named(f"{name} is {state}" for name, state in reason.unavailable)
    return "gang_too_large", (
        f"The gang needs {_slots(reason.kind)} at once, and its nodes could hold {reason.most:,} even if "
        f"empty{f' ({missing})' if missing else ''}. Ask for fewer, or add nodes."
    )


def _reserved(reason: reasons.Reserved) -> tuple[str, str]:
    place = f"under the maximum of {_short(reason.place)}" if reason.in_queue else f"on {reason.place}"
    if not reason.backfills:
        remedy = "This job's queue has backfill none, so it follows that job."
    elif reason.seconds == math.inf:
        remedy = "Tasks in its way have no time limit, so no gap is known; this job follows it."
    elif reason.seconds:
        remedy = f"A task with a --time-limit under {span(reason.seconds)} could run in the gap."
    else:
        remedy = "That job is about to start."
    return "reserved", f"The free room {place} is under a reservation for job {reason.job}. {remedy}"


def _behind(reason: reasons.Behind) -> tuple[str, str]:
    def holds(each: reasons.Standing) -> str:
        used, share = (_amount(each.resource, amount) for amount in (each.used, each.share))
        return f"holds {used} against a share of {share}{', below its minimum' * each.below_minimum}"

    ours, theirs = reason.ours, reason.theirs
    first = f"User {theirs.name}" if reason.users else f"Queue {_short(theirs.name)}"
    if reason.others:
        first += f" (first of {reason.others + 1:,})"
    remedy = (
        "Users of a queue share evenly." if reason.users else "An admin can raise the weight or the minimum."
    )
    return "behind_user" if reason.users else "behind_queue", (
        f"{first} is ahead and {holds(theirs)}; {ours.name if reason.users else _short(ours.name)} "
        f"{holds(ours)}. {'Past usage counts too. ' * reason.past_counts}{remedy}"
    )


def _short(path: str) -> str:
    return path.removeprefix("root.")


def _size(kind: Kind) -> str:
    return format_resources(to_outer(dict(kind.unit)))


def _slots(kind: Kind) -> str:
    spread = f", {kind.per_node:,} to a node," if kind.per_node else ""
    return f"{_count(kind.gang, 'slot')} of {format_resources(to_outer(dict(kind.shape)))}{spread}"


def _amount(resource: str, amount: int) -> str:
    return format_resources(to_outer({resource: amount}))


def span(seconds: float) -> str:
    return format_duration(math.ceil(seconds))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _has(number: int) -> str:
    return "has" if number == 1 else "have"


def named(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:5]) + (f" and {len(listed) - 5} more" if listed[5:] else "")
