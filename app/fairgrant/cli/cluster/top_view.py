"""What `fairgrant top` draws."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from fairgrant.api import wording
from fairgrant.api.units import format_queue, format_resources
from fairgrant.cli.cluster.nodes import part_of, use_of
from fairgrant.cli.shared.output import counted, fitted_table, printable

if TYPE_CHECKING:
    from fairgrant import Job
    from fairgrant.api.views import NodeInfo, QueueInfo

_USUAL = ("cpu", "memory", "gpu")
_BAR_CELLS = 30


class Snapshot(NamedTuple):
    url: str
    at: float
    nodes: list[NodeInfo]
    queues: list[QueueInfo]
    jobs: list[Job]
    trouble: str | None = None  # why it is out of date


def render(snapshot: Snapshot, view: str, width: int, height: int | None) -> RenderableType:
    """No row folds, so that the picture fits `height`. Without one, it has every row and no keys."""
    head = [*_summary(snapshot), *_bars(snapshot.nodes, width), Text()]
    room = None if height is None else max(height - len(head) - 1, 2)
    parts: list[RenderableType] = [*head]
    used = 0
    if view == "jobs" and (queues := _busy_queues(snapshot.queues)) and (room is None or room > 7):
        queues = queues[: room and room // 3]
        parts += [_queue_table(queues, width), Text()]
        used = len(queues) + 2
    rows = room and room - used - 1
    if view == "nodes":
        shown = min(len(snapshot.nodes), rows or 0)
        parts.append(_node_table(sorted(snapshot.nodes, key=_attention)[:rows], width))
    else:
        shown = len(snapshot.jobs[:rows])
        parts.append(_job_table(snapshot.jobs[:rows], width) if shown else _line("No live jobs.", "dim"))
    if rows is not None:
        parts += [Text()] * (rows - shown)
        parts.append(_line("j jobs   n nodes   q quit", "dim"))
    return Group(*parts)


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def _summary(snapshot: Snapshot) -> Iterator[Text]:
    clock = time.strftime("%H:%M:%S", time.localtime(snapshot.at))
    yield _line(f"Fairgrant at {snapshot.url}, as of {clock}", "bold")
    if snapshot.trouble:
        yield _line(f"Out of date: {snapshot.trouble}", "red")
    states = Counter(node["state"] for node in snapshot.nodes)
    nodes = ", ".join(f"{count:,} {state}" for state, count in states.most_common()) or "none"
    leaves = [queue for queue in snapshot.queues if queue["leaf"]]
    running = counted(sum(queue["running_jobs"] for queue in leaves), "job")
    waiting = sum(queue["waiting_jobs"] for queue in leaves)
    yield _line(f"{running} running, {waiting:,} waiting. Nodes: {nodes}.")


def _bars(nodes: Sequence[NodeInfo], width: int) -> Iterator[Text]:
    present = [node for node in nodes if node["state"] != "lost"]
    cells = max(min(_BAR_CELLS, width - 34), 5)
    for name in _USUAL:
        if capacity := sum(node["capacity"].get(name, 0) for node in present):
            used = sum(node["used"].get(name, 0) for node in present)
            full = min(round(cells * used / capacity), cells)
            bar = ("━" * full, "green"), ("─" * (cells - full), "dim")
            yield Text.assemble(f"{name:<7}", *bar, f" {part_of(name, used, capacity)}", no_wrap=True)


def _amounts(amounts: Mapping[str, float]) -> str | None:
    some = {name: amount for name, amount in amounts.items() if amount}
    return format_resources(some) if some else None


def _busy_queues(queues: Sequence[QueueInfo]) -> list[QueueInfo]:
    busy = [queue for queue in queues if queue["leaf"] and queue["running_jobs"] + queue["waiting_jobs"]]
    return sorted(busy, key=lambda queue: (-queue["used"].get("cpu", 0), -queue["waiting_jobs"]))


def _queue_table(queues: Sequence[QueueInfo], width: int) -> RenderableType:
    def row(queue: QueueInfo) -> list[object]:
        amounts = map(_amounts, (queue["used"], queue["fair_share"], queue["demand"]))
        return [format_queue(queue["path"]), queue["running_jobs"], queue["waiting_jobs"], *amounts]

    headings = ["QUEUE", "RUNNING", "WAITING", "USED", "FAIR-SHARE", "DEMAND"]
    rows, optional = list(map(row, queues)), ["DEMAND", "FAIR-SHARE"]
    return fitted_table(headings, rows, width, headings[1:3], ["QUEUE"], optional, folds=False)


def _job_table(jobs: Sequence[Job], width: int) -> RenderableType:
    rows = [wording.job_row(job.info) for job in jobs]
    optional = ["AGE", "FAILED", "QUEUE", "OWNER", "TIME"]
    return fitted_table(
        wording.JOB_HEADINGS, rows, width, wording.JOB_NUMBERS, ["NAME"], optional, folds=False
    )


def _attention(node: NodeInfo) -> tuple[bool, float]:
    """Nodes in trouble first, then the fullest."""
    parts = (node["used"].get(name, 0) / amount for name, amount in node["capacity"].items() if amount)
    return node["state"] == "ready", -max(parts, default=0)


def _node_table(nodes: Sequence[NodeInfo], width: int) -> RenderableType:
    rows = [
        [node["name"], node["state"], *(use_of(node, name) for name in _USUAL), node["grants"]]
        for node in nodes
    ]
    headings = ["NODE", "STATE", "CPU", "MEMORY", "GPU", "GRANTS"]
    return fitted_table(headings, rows, width, headings[2:], ["NODE"], ["GRANTS", "MEMORY"], folds=False)
