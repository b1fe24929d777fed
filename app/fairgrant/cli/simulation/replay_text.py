"""Simulations and what-ifs as tables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from fairgrant.api.units import format_duration, format_queue, format_resources
from fairgrant.cli.shared.output import counted, print_table, say

if TYPE_CHECKING:
    from fairgrant.api.features.replays import SimulationResult, WhatIfResult

_ALL = "(all)"
_OF_THE_QUEUE = ("JOBS", "UTILISATION", "SHARE")  # the rest describe jobs that have ended
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "JOBS": ("jobs", "{:,}".format),
    "MEAN-WAIT": ("mean_wait", format_duration),
    "MEDIAN": ("median_wait", format_duration),
    "P95": ("p95_wait", format_duration),
    "MAX-WAIT": ("max_wait", format_duration),
    "TASK-WAIT": ("mean_task_wait", format_duration),
    "MAKESPAN": ("makespan", format_duration),
    "SLOWDOWN": ("mean_bounded_slowdown", "{:,.1f}".format),
    "UTILISATION": ("utilisation", "{:.1%}".format),
    "SHARE": ("share", "{:.0%}".format),
    "FAIRNESS": ("fairness", "{:.2f}".format),
}


def _cell(figures: Mapping[str, Any] | None, heading: str) -> str:
    key, write = _COLUMNS[heading]
    if figures is None or figures[key] is None or not (figures["jobs"] or heading in _OF_THE_QUEUE):
        return "-"
    return write(figures[key])


def print_simulation(result: SimulationResult) -> None:
    cluster = f"{counted(result['nodes'], 'node')} with {format_resources(result['capacity'])}"
    say(f"{counted(result['jobs'], 'job')} over {format_duration(result['makespan'])}, on {cluster}")
    say()
    headings = [heading for heading in _COLUMNS if heading not in ("TASK-WAIT", "MAKESPAN")]
    rows = {_ALL: result, **(result["queues"] if len(result["queues"]) > 1 else {})}
    cells = [[format_queue(path), *(_cell(it, heading) for heading in headings)] for path, it in rows.items()]
    optional = ["MEDIAN", "P95", "SHARE"]
    print_table(["QUEUE", *headings], cells, right=headings, wrap=["QUEUE"], optional=optional)
    say()
    causes = "; ".join(f"{cause}: {count:,}" for cause, count in result["dropped_by_cause"].items())
    say(f"Dropped {counted(result['dropped'], 'record')}{f' ({causes})' if causes else ''}.")
    if result["unfinished"]:
        say(f"{counted(result['unfinished'], 'job')} could never start under these queues' limits.")
    if result["preemptions"]:
        say(f"{counted(result['preemptions'], 'grant')} had to be preempted.")
    if score := result["estimates"]:
        say(
            f"Of {counted(score['jobs'], 'sampled job')} that waited, {score['coverage']:.1%} started "
            f"inside the estimated range, whose mean width was {format_duration(score['mean_width'])}. "
            f"One range for all would need {format_duration(score['naive_width'])}."
        )
    for line in result["notes"]:
        say(line)


def print_whatif(result: WhatIfResult) -> None:
    before, after = result["baseline"], result["changed"]
    headings = ["MEAN-WAIT", "MAX-WAIT", "TASK-WAIT", "MAKESPAN", "SHARE"]

    def row(name: str, old: Mapping[str, Any] | None, new: Mapping[str, Any] | None) -> list[str]:
        pairs = ((_cell(old, heading), _cell(new, heading)) for heading in headings)
        return [name, _cell(old or new, "JOBS"), *(f"{first} -> {second}" for first, second in pairs)]

    say("As it was -> with the changes")
    say()
    paths = sorted(before["queues"].keys() | after["queues"].keys())
    rows = [row(_ALL, before, after)]
    rows += [row(format_queue(path), before["queues"].get(path), after["queues"].get(path)) for path in paths]
    figures = ["JOBS", *headings]
    print_table(["QUEUE", *figures], rows, right=figures, wrap=["QUEUE"], optional=["MAX-WAIT", "MAKESPAN"])
    say()
    say("SHARE is the part of the cluster that a queue held while it had work waiting.")
    say(
        f"The replay of how it was is within {result['wait_error']:.1%} of each queue's real mean wait, "
        f"and within {result['makespan_error']:.1%} of the real makespan."
    )
    for line in result["notes"]:
        say(line)
