"""`fairgrant nodes`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from fairgrant.api import wording
from fairgrant.api.units import format_amount, format_duration
from fairgrant.cli.cluster.pools import print_failure, seconds_until
from fairgrant.cli.shared.commands import command, group
from fairgrant.cli.shared.options import connect
from fairgrant.cli.shared.output import finish_if_json, note, print_table, say

if TYPE_CHECKING:
    from fairgrant.api.views import GpuInfo, NodeInfo

_USUAL = ("cpu", "memory", "gpu")

_names = click.argument("names", metavar="NODE...", nargs=-1, required=True)


@group("fairgrant nodes", "fairgrant nodes drain gpu1")
@click.option("--all", "-a", is_flag=True, help="Also those that are offline.")
def nodes(all: bool) -> None:
    """List nodes, with what is granted of what they offer, and any quarantines."""
    client = connect()
    found = client.nodes(all=all)
    finish_if_json(found)
    pools = client.pools()
    any_ends = any(node["ends_at"] for node in found)
    print_table(
        ["NAME", "STATE", "CPU", "MEMORY", "GPU", "GRANTS", "SEEN", "ACCOUNTS", "LIMITS", "OTHER", "LABELS"]
        + ["LEFT"] * any_ends,
        (_row(node) + [_time_left(node)] * any_ends for node in found),
        right=["CPU", "MEMORY", "GPU", "GRANTS", "SEEN", "LEFT"],
        wrap=["OTHER", "LABELS"],
        optional=["SEEN", "GRANTS", "ACCOUNTS", "LIMITS", "LABELS", "OTHER"],
        empty="No nodes. "
        + ("A pool starts some when work waits." if pools else "Start one with `fairgrant agent`."),
    )
    for node in found:
        _print_troubles(node)
    for pool in pools:
        print_failure(pool)


def _row(node: NodeInfo) -> list[object]:
    others = [f"{name} {use_of(node, name)}" for name in node["capacity"] if name not in _USUAL]
    return [
        node["name"],
        node["state"],
        *(use_of(node, name) for name in _USUAL),
        node["grants"],
        wording.lasted(node["last_seen_at"]),
        node["accounts"],
        node["enforcement"],
        ", ".join(others),
        " ".join(f"{key}={value}" for key, value in node["labels"].items()),
    ]


def _time_left(node: NodeInfo) -> str | None:
    if not node["ends_at"] or node["state"] == "offline":
        return None
    return format_duration(round(seconds_until(node["ends_at"])))


def use_of(node: NodeInfo, resource: str) -> str | None:
    capacity = node["capacity"].get(resource)
    return part_of(resource, node["used"].get(resource, 0), capacity) if capacity else None


def part_of(resource: str, used: float, capacity: float) -> str:
    return f"{format_amount(resource, used) if used else 0}/{format_amount(resource, capacity)}"


def _print_troubles(node: NodeInfo) -> None:
    if node["outdated"]:
        say()
        say(f"{node['name']} gets no new tasks: its agent is older than the server, so upgrade it.")
    if node["slow"]:
        say()
        say(f"{node['name']} is slow, so it gets no speculative copies.")
    for user, cause in node["unusable_accounts"].items():
        say()
        say(f"{node['name']} cannot start the tasks of {user}: {cause}.")
        say(f"  To try again now: fairgrant nodes resume {node['name']}")
    for quarantine in node["quarantines"]:
        until = wording.local_time(quarantine["until"])
        say()
        say(f"{node['name']} is quarantined for {quarantine['user'] or 'everyone'} until {until}:")
        for line in quarantine["evidence"]:
            say(f"  - {line}")
        say(f"  To lift it now: fairgrant nodes resume {node['name']}")


@command("fairgrant nodes gpus", under=nodes, json=True)
def gpus() -> None:
    """List each GPU, with the jobs that hold it, how busy it is and its memory."""
    found = [(node["name"], device) for node in connect().nodes() for device in node["gpus"]]
    finish_if_json([{"node": name, **device} for name, device in found])
    print_table(
        ["NODE", "GPU", "MODEL", "GRANTED", "BUSY", "MEMORY", "JOBS"],
        [[name, *_device_cells(device)] for name, device in found],
        right=["GRANTED", "BUSY", "MEMORY"],
        wrap=["JOBS"],
        optional=["MODEL"],
        empty="No node has a GPU.",
    )


def _device_cells(device: GpuInfo) -> list[object]:
    sizes = [size for size in (device["memory_used"], device["memory"]) if size is not None]
    return [
        device["name"],
        device["model"],
        f"{device['granted']:g}",
        None if device["busy"] is None else f"{device['busy']:.0%}",
        "/".join(format_amount("memory", size) for size in sizes),
        ", ".join(f"{each['job']} ({each['owner']}, {each['granted']:g})" for each in device["holders"]),
    ]


@command("fairgrant nodes drain gpu1 gpu2", under=nodes)
@_names
def drain(names: Sequence[str]) -> None:
    """Let running tasks finish, and start no more."""
    client = connect()
    for name in names:
        note(f"Node {name} is {client.drain_node(name)['state']}.")


@command("fairgrant nodes resume gpu1", under=nodes)
@_names
def resume(names: Sequence[str]) -> None:
    """End a drain, lift any quarantine, and try missing accounts again."""
    client = connect()
    for name in names:
        note(f"Node {name} is {client.resume_node(name)['state']}.")


@command("fairgrant nodes remove old1", under=nodes)
@_names
def remove(names: Sequence[str]) -> None:
    """Forget nodes that are lost or offline."""
    client = connect()
    for name in names:
        client.remove_node(name)
        note(f"Node {name} is removed.")
