"""Replaying a period twice, as it was and with changes, beside what really happened."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, cast

from fairgrant import translate
from fairgrant.api.features.replays import Happened, Replay, Waits, WhatIfResult
from fairgrant.api.features.whatifs import NewNodes, WhatIfSpec
from fairgrant.api.queues import Configuration, patched
from fairgrant.api.units import to_inner
from fairgrant.core import commands
from fairgrant.core.model import Condition, Job, Offer, Refusal, SpeculationRules, StageRules
from fairgrant.simulator.machine import Simulation
from fairgrant.simulator.metrics import Metrics, Sums
from fairgrant.simulator.period import Change, PastJob, Period

# A gap is measured against at least this long a wait, or one of milliseconds would look like a large error.
_LEAST_WAIT = 1.0


def what_if(period: Period, spec: WhatIfSpec, progress: Callable[[float], None]) -> WhatIfResult:
    """Raises ValueError if the changes cannot apply."""
    trial = _Replay(period, spec)
    baseline = _Replay(period, WhatIfSpec()).run(lambda part: progress(part / 2))
    changed = trial.run(lambda part: progress(0.5 + part / 2))
    actual = _happened(period)
    gaps = [
        _gap(real["mean_wait"], baseline["queues"][path]["mean_wait"])
        for path, real in actual["queues"].items()
        if path in baseline["queues"]
    ]
    return {
        "actual": actual,
        "baseline": baseline,
        "changed": changed,
        "wait_error": max(gaps, default=0),
        "makespan_error": _gap(actual["makespan"], baseline["makespan"]),
        "notes": list(_notes(spec, changed)),
    }


def _gap(real: float, replayed: float) -> float:
    return abs(replayed - real) / max(real, _LEAST_WAIT)


def _notes(spec: WhatIfSpec, changed: Replay) -> Iterator[str]:
    if spec.speculate:
        yield "A copy that was never really made takes its stage's median, so the gain is at most this."
    if spec.speculate is False:
        yield "An attempt that lost to a copy takes the time that was estimated for it then."
    if changed["unfinished"]:
        yield f"With the changes, {changed['unfinished']:,} jobs never end, and are left out of the figures."


def _happened(period: Period) -> Happened:
    sums: dict[str | None, Sums] = defaultdict(Sums)
    for job in period.jobs:
        for key in (None, job.queue) if job.ran else ():
            assert job.ran is not None
            sums[key].add_job(job.owner, job.submitted_at, *job.ran)
            for wait in (wait for stage in job.stages for wait in stage.task_waits):
                sums[key].add_task(wait)

    def waits(key: str | None) -> Waits:
        figures = cast(dict[str, Any], sums[key].figures({}))
        return cast(Waits, {name: figures[name] for name in Waits.__annotations__})

    return {**waits(None), "queues": {path: waits(path) for path in sorted(filter(None, sums))}}


class _Replay:
    def __init__(self, period: Period, spec: WhatIfSpec) -> None:
        self._period, self._spec = period, spec
        self._simulation = Simulation(period.since, period.turn_seconds)
        self._cluster = self._simulation.cluster
        self._metrics = Metrics(self._cluster)
        self._jobs: dict[int, Job] = {}
        self._settings: dict[str, Any] = {}
        self._rules: dict[str, Any] = {}
        self._offers = {
            each.subject: each.value for each in period.changes if each.kind == "node" and each.value
        }
        self._removed = self._nodes_to_remove()
        self._add_nodes()
        try:
            self._change([each for each in period.changes if each.at <= period.since])
        except Refusal as refusal:
            raise ValueError(str(refusal)) from None

    def run(self, progress: Callable[[float], None]) -> Replay:
        later = (each for each in self._period.changes if each.at > self._period.since)
        for at, changes in groupby(later, key=lambda each: each.at):
            self._simulation.at(at, self._change_if_possible, list(changes))
        for job in self._period.jobs:
            self._simulation.at(job.submitted_at, self._submit, job)
        tasks = sum(stage.size for job in self._period.jobs for stage in job.stages) or 1
        for round_ in self._simulation.rounds():
            self._metrics.observe(round_)
            progress(min(self._cluster.counters.attempt / tasks, 1))
        return self._metrics.summary()

    def _usual_nodes(self) -> list[str]:
        sizes = {name: json.dumps(offer["capacity"], sort_keys=True) for name, offer in self._offers.items()}
        commonest = Counter(sizes.values()).most_common(1)
        return sorted(name for name, size in sizes.items() if size == commonest[0][0])

    def _nodes_to_remove(self) -> set[str]:
        wanted = self._spec.remove_nodes
        if isinstance(wanted, int):
            if wanted > len(usual := self._usual_nodes()):
                raise ValueError(
                    f"remove_nodes: the period had only {len(usual)} nodes of its most common size"
                )
            return set(usual[len(usual) - wanted :])
        if unknown := set(wanted) - self._offers.keys():
            raise ValueError(f"remove_nodes: the period had no node {min(unknown)!r}")
        return set(wanted)

    def _add_nodes(self) -> None:
        wanted = self._spec.add_nodes
        groups = [NewNodes(count=wanted)] if isinstance(wanted, int) else wanted
        for place, group in enumerate(each for each in groups if each.count):
            like: dict[str, Any] = {"capacity": group.resources, "labels": {}}
            if not group.resources:
                if not self._offers:
                    raise ValueError("add_nodes: the period had no node to copy; give their resources")
                like = self._offers[self._usual_nodes()[0]]
            offer = Offer(to_inner(like["capacity"] or {}), group.labels or like["labels"] or {})
            for number in range(group.count):
                # No real node's name has a space.
                self._simulation.start_agent(f"new {place} {number}", offer)

    def _change_if_possible(self, changes: list[Change]) -> None:
        # In this replay a leaf may still have jobs when it was really split.
        with suppress(Refusal):
            self._change(changes)

    def _change(self, changes: list[Change]) -> None:
        for _, kind, subject, value in changes:
            if kind == "node" and subject not in self._removed:
                self._change_node(subject, value)
            elif kind == "rules":
                self._rules = value
            elif kind == "queue" and value is not None and (value or subject in self._settings):
                self._settings[subject] = value
        given = self._spec.configuration or Configuration.model_validate(
            {"queues": self._settings, **self._rules}
        )
        settings = dict(given.queues)
        for path, patch in self._spec.queues.items():
            written = settings[path].model_dump(exclude_defaults=True) if path in settings else {}
            settings[path] = patched(written, patch)
        tree = {path: translate.queue_rules(each) for path, each in settings.items()}
        self._simulation.apply(commands.Configure(tree, translate.cluster_rules(given)))

    def _change_node(self, name: str, value: Any) -> None:
        node = self._cluster.nodes.by_name.get(name)
        offer = value and Offer(to_inner(value["capacity"]), value["labels"])
        if offer and (node is None or node.offer != offer):
            self._simulation.start_agent(name, offer)
        if node:
            self._simulation.apply(commands.Resume(name) if offer else commands.Drain(name))

    def _submit(self, past: PastJob) -> None:
        stages = [(self._rules_of(stage.rules), stage.size) for stage in past.stages]
        after = {
            self._jobs[other].id: self._jobs[other].ending for other in past.after if other in self._jobs
        }
        # It ran, so what it followed succeeded in the end, perhaps by a retry that is not replayed.
        awaited = {other: ending for other, ending in after.items() if ending is None}
        conditions: dict[int, Condition] = {
            self._jobs[it].id: "any" for it in past.outlasts if it in self._jobs
        }
        queue = self._simulation.apply(commands.ForceQueue(past.queue))
        submit = commands.Submit(past.owner, queue.path, stages, past.priority, False, awaited, conditions)
        job = self._jobs[past.id] = self._simulation.apply(submit)
        self._simulation.behave(job, [stage.behaviour for stage in past.stages])
        if past.ran is None:
            self._metrics.uncounted.add(job.id)
        if past.cancelled_at is not None:
            self._simulation.at(past.cancelled_at, self._cancel, job)

    def _cancel(self, job: Job) -> None:
        if job.ending is None:
            self._simulation.apply(commands.Cancel(job.id))

    def _rules_of(self, rules: StageRules) -> StageRules:
        if self._spec.speculate is None or not rules.rerun or rules.kind.gang:
            return rules
        wanted = (rules.speculation or SpeculationRules()) if self._spec.speculate else None
        return replace(rules, speculation=wanted)
