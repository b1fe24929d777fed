"""The one way to change a cluster: set its time, apply commands, and hold a round."""

from typing import Any, cast

from fairgrant.core import commands
from fairgrant.core.commands import Command, Result
from fairgrant.core.lifecycle import (
    access,
    accounts,
    configure,
    drivers,
    gangs,
    jobs,
    lifetimes,
    membership,
    reports,
)
from fairgrant.core.model import Changes, Cluster
from fairgrant.core.schedule import rounds


def set_time(cluster: Cluster, now: float) -> None:
    cluster.now = now


def apply(cluster: Cluster, command: Command[Result]) -> Result:
    """Raises Refusal, and then nothing has changed. Nothing is granted before the next round."""
    return cast(Result, _apply(cluster, command))


def schedule(cluster: Cluster) -> Changes:
    """Hold a round, and give all that has changed since the last. The next is due at `next_deadline`."""
    rounds.run(cluster)
    return cluster.take_changes()


def _apply(cluster: Cluster, command: Command[Any]) -> object:
    match command:
        case commands.Report(node, grant, turn):
            reports.apply_one(cluster, cluster.nodes.by_name[node].grants[grant], turn)
        case commands.Sync():
            return _sync(cluster, command)
        case commands.ChooseQueue(user, named, shapes, is_retry):
            return access.place(cluster, user, named, shapes, is_retry)
        case commands.Submit(owner, queue, stages, priority, held, after, conditions):
            return jobs.submit(
                cluster, owner, cluster.queues[queue], stages, priority, held, after, conditions
            )
        case commands.SetAccounts(by_user, admins):
            accounts.assign(cluster, by_user, admins)
        case commands.Configure(queues, rules):
            configure.apply(cluster, queues, rules)
        case commands.ForceQueue(path):
            return access.force_leaf(cluster, path)
        case commands.Hold(job, held):
            jobs.hold(cluster, cluster.jobs[job], held)
        case commands.Cancel(job):
            jobs.cancel(cluster, cluster.jobs[job])
        case commands.CancelWaiting(job, stage):
            jobs.cancel_waiting(cluster, cluster.jobs[job].stages[stage])
        case commands.Retry(job, past):
            jobs.retry(cluster, cluster.jobs[job], past)
        case commands.FailGang(job, stage, rank, reason, message):
            gangs.fail(cluster, cluster.jobs[job].stages[stage], rank, reason, message)
        case commands.OpenDriver(owner, queue, priority, heartbeat_timeout):
            return drivers.open_driver(cluster, owner, cluster.queues[queue], priority, heartbeat_timeout)
        case commands.AddRequests(job, wishes):
            drivers.add(cluster, cluster.jobs[job], wishes)
        case commands.ReleaseRequests(job, keys):
            drivers.release(cluster, cluster.jobs[job], keys)
        case commands.HandBack(job, key, new_key):
            drivers.hand_back(cluster, cluster.jobs[job], key, new_key)
        case commands.RunCommand(job, key, time_limit):
            return drivers.run(cluster, cluster.jobs[job], key, time_limit)
        case commands.CloseDriver(job, verdict, missed_heartbeat):
            drivers.close(cluster, cluster.jobs[job], verdict, missed_heartbeat)
        case commands.Drain(node):
            membership.drain(cluster, membership.find_node(cluster, node))
        case commands.Resume(node):
            membership.resume(cluster, membership.find_node(cluster, node))
        case commands.LoseNode(node, cause):
            membership.lose(cluster, membership.find_node(cluster, node), cause)
        case commands.ForgetNode(node):
            membership.forget(cluster, membership.find_node(cluster, node))
        case commands.ForgetDeparted():
            membership.forget_departed(cluster)
        case _:
            raise TypeError(f"the engine has no case for {command}")
    return None


def _sync(cluster: Cluster, sync: commands.Sync) -> list[int]:
    node = membership.register(cluster, sync.node, sync.agent, sync.run, sync.offer)
    lifetimes.note_end(cluster, node, sync.ends_at)
    if sync.gpus is not None:
        node.gpu_readings = sync.gpus
    if sync.state != "ready":
        membership.wind_down(cluster, node)
    stale = reports.apply_all(cluster, node, sync.turns, sync.applied)
    if sync.state == "leaving":
        membership.leave(cluster, node)
    return stale
