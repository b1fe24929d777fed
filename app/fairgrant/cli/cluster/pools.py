"""`fairgrant pools`."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from fairgrant.api import wording
from fairgrant.api.units import format_duration, format_resources
from fairgrant.cli.shared.commands import command, group
from fairgrant.cli.shared.options import NUMBER, PAIR, SIZE, SPAN, connect, split_names
from fairgrant.cli.shared.output import counted, finish_if_json, note, print_table, say
from fairgrant.client.errors import Refused

if TYPE_CHECKING:
    from fairgrant.api.features.pools import AllocationInfo, PoolInfo

_USUAL = ("cpu", "memory", "gpu")
_MAPS = ("resources", "labels")


@group(
    "fairgrant pools", "fairgrant pools set hpc --cpu 16 --memory 64G --time-limit 4h -- --partition=short"
)
def pools() -> None:
    """List pools, which start agents as Slurm jobs while work waits."""
    found = connect().pools()
    finish_if_json(found)
    print_table(
        ["NAME", "STATE", "RUNNING", "QUEUED", "MAX", "AGENT", "TIME", "PROVIDER", "LABELS"],
        map(_row, found),
        right=["RUNNING", "QUEUED", "MAX", "TIME"],
        wrap=["AGENT", "LABELS"],
        optional=["PROVIDER", "LABELS"],
        empty="No pools. An admin adds one with `fairgrant pools set`.",
    )
    for pool in found:
        print_failure(pool)


def _row(pool: PoolInfo) -> list[object]:
    return [
        *(pool["name"], pool["state"], pool["running"], pool["queued"], pool["max_agents"]),
        format_resources(pool["resources"]),
        format_duration(pool["time_limit"]),
        pool["provider"],
        _labels(pool),
    ]


def _labels(pool: PoolInfo) -> str:
    return " ".join(f"{key}={value}" for key, value in pool["labels"].items())


def seconds_until(moment: str) -> float:
    return max(datetime.fromisoformat(moment).timestamp() - time.time(), 0)


def print_failure(pool: PoolInfo) -> None:
    if not (failure := pool["failure"]):
        return
    times = f", {failure['count']} times in a row" * (failure["count"] > 1)
    say()
    say(f"Pool {pool['name']} failed {wording.lasted(failure['at'])} ago{times}: {failure['message']}")
    for line in (failure["log"] or "").splitlines():
        say(f"  | {line}")
    if wait := math.ceil(seconds_until(failure["retry_at"])):
        say(f"  The next try is in {format_duration(wait)}. To try now: fairgrant pools retry {pool['name']}")


@command("fairgrant pools show hpc", under=pools, json=True)
@click.argument("name")
def show(name: str) -> None:
    """Describe a pool, and list its allocations."""
    pool = connect().pool(name)
    finish_if_json(pool)
    facts = {
        "Pool": f"{pool['name']} ({pool['provider']}), {pool['state']}",
        "Agents": f"{pool['running']} running and {pool['queued']} queued, of at most {pool['max_agents']}",
        "Max queued": pool["max_queued"],
        "Each": f"{format_resources(pool['resources'])}, for {format_duration(pool['time_limit'])}",
        "Labels": _labels(pool),
        "Idle timeout": format_duration(pool["idle_timeout"]),
        "Start timeout": format_duration(pool["start_timeout"]),
        "Arguments": shlex.join(pool["arguments"] or ()),
        "Setup": pool["setup"],
        "Program": pool["program"],
        "Server URL": pool["server_url"],
        "Trusts": pool["trust_everyone"] and "everyone",
    }
    for title, fact in facts.items():
        for place, line in enumerate(str(fact or "").splitlines()):
            say(f"{'' if place else title:<15}{line}")
    print_failure(pool)
    if pool["allocations"]:
        say()
        headings = ["ID", "NODE", "STATE", "SUBMITTED", "RAN", "DETAIL"]
        rows = map(_allocation_row, pool["allocations"])
        print_table(headings, rows, right=["ID", "RAN"], wrap=["DETAIL"], optional=["SUBMITTED", "RAN"])


def _allocation_row(it: AllocationInfo) -> list[object]:
    submitted, ran = wording.local_time(it["submitted_at"]), wording.lasted(it["started_at"], it["ended_at"])
    return [it["id"], it["node"], it["state"], submitted, ran, it["detail"]]


@command(
    "fairgrant pools set hpc --cpu 16 --memory 64G --time-limit 4h -- --partition=short --account=lab",
    "fairgrant pools set hpc --max-agents 20",
    under=pools,
    name="set",
    json=True,
)
@click.argument("name")
@click.argument("arguments", metavar="[-- SBATCH_OPTION...]", nargs=-1)
@click.option("--cpu", type=NUMBER, help="Cores of each agent (default 1).")
@click.option("--memory", type=SIZE, help="Its memory. Without it, tasks that ask for memory start no agent.")
@click.option("--gpu", type=NUMBER, help="Its GPUs.")
@click.option("--resource", "resources", type=PAIR, multiple=True, help="Another resource. Repeatable.")
@click.option("--label", "labels", type=PAIR, multiple=True, help="A label, besides pool=NAME. Repeatable.")
@click.option("--time-limit", type=SPAN, help="Of each allocation (default 1h).")
@click.option("--max-agents", type=int, metavar="N", help="Queued or running (default 4); 0 pauses the pool.")
@click.option("--max-queued", type=int, metavar="N", help="The most that wait in Slurm's queue at once.")
@click.option("--idle-timeout", type=SPAN, help="An agent leaves after this long without work (default 1m).")
@click.option(
    "--start-timeout", type=SPAN, help="How long a running job has to bring its agent (default 5m)."
)
@click.option("--setup", metavar="BASH", help="Commands to run before the agent, like 'module load cuda'.")
@click.option(
    "--program", metavar="PATH", help="`fairgrant` on the nodes, if it is not where the server's is."
)
@click.option("--server-url", metavar="URL", help="Where the nodes reach the server; several with commas.")
@click.option("--trust-everyone/--no-trust-everyone", default=None, help="As for `fairgrant agent`.")
@click.option("--provider", metavar="NAME", help="slurm (the default) or an installed one.")
@click.option(
    "--unset", metavar="SETTING", multiple=True, help="Restore a default, like memory or labels.disk."
)
def set_pool(name: str, arguments: Sequence[str], unset: Sequence[str], **options: Any) -> None:
    """Create a pool, or change the settings that you name and keep the rest.

    Options after -- go to sbatch, and replace any that were set before.
    """
    client = connect()
    old: Any = next((it for it in client.pools() if it["name"] == name and it["state"] != "removing"), {})
    maps = {key: dict(old.get(key, {})) for key in _MAPS}
    changes: dict[str, Any] = {}
    for setting in split_names(unset):
        key, _, entry = (f"resources.{setting}" if setting in _USUAL else setting).partition(".")
        key = key.replace("-", "_")
        if not entry:
            changes[key] = None
            maps.get(key, {}).clear()
        elif maps.get(key, {}).pop(entry, None) is None:
            raise Refused(f"pool {name} has no {setting} to unset; see `fairgrant pools show`")
    maps["resources"] |= {key.lower(): amount for key, amount in options.pop("resources")}
    maps["resources"] |= {key: amount for key in _USUAL if (amount := options.pop(key)) is not None}
    maps["labels"] |= dict(options.pop("labels"))
    changes |= {key: value for key, value in maps.items() if value != old.get(key, {})}
    changes |= {key: value for key, value in options.items() if value is not None}
    pool = client.set_pool(name, **(changes | ({"arguments": list(arguments)} if arguments else {})))
    finish_if_json(pool)
    if pool["max_agents"]:
        size, lasting = format_resources(pool["resources"]), format_duration(pool["time_limit"])
        agents = counted(pool["max_agents"], "agent")
        note(f"Pool {name} starts up to {agents} of {size}, for {lasting} each, while work waits.")
    else:
        note(f"Pool {name} is paused.")


@command("fairgrant pools retry hpc", under=pools)
@click.argument("name")
def retry(name: str) -> None:
    """Forget a pool's failures, so that it submits without waiting."""
    connect().retry_pool(name)
    note(f"Pool {name} tries again as soon as work waits.")


@command("fairgrant pools remove hpc", under=pools)
@click.argument("name")
@click.option("--force", is_flag=True, help="Wait neither for running tasks nor for Slurm.")
def remove(name: str, force: bool) -> None:
    """Cancel a pool's queued jobs, let its running tasks finish, and forget it."""
    client = connect()
    client.remove_pool(name, force=force)
    lingers = any(each["name"] == name for each in client.pools())
    note(f"Pool {name} {'goes once its allocations have ended' if lingers else 'is removed'}.")
