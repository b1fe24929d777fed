"""Running a workload log through the core."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairgrant import translate
from fairgrant.api import limits
from fairgrant.api.features.replays import SimulationResult
from fairgrant.api.fields import describe_errors
from fairgrant.api.queues import Configuration, QueueSettings
from fairgrant.api.units import format_resources, parse_amount, to_outer
from fairgrant.core import commands, engine, queries
from fairgrant.core.model import Cluster, Offer, Refusal, StageRules, User
from fairgrant.simulator.formats import Record
from fairgrant.simulator.log import Log
from fairgrant.simulator.machine import Run, Simulation
from fairgrant.simulator.metrics import Metrics
from fairgrant.simulator.scoring import Scorer
from fairgrant.simulator.shapes import Machines

MOST_NODES = 100_000


def simulate(
    log: str | PathLike[str],
    *,
    nodes: Sequence[Mapping[str, float | str]] | None = None,
    configuration: Mapping[str, Any] | None = None,
    policy: str | None = None,
    backfill: str | None = None,
    estimate_every: int | None = None,
    progress: Callable[[int, int | None], None] = lambda done, total: None,
) -> SimulationResult:
    """Replay a Standard Workload Format log, sacct's output or a CSV of jobs. Raises ValueError.

    `nodes` gives each node's resources, and `configuration` is a body of PUT /configuration. `policy` and
    `backfill` override it in every leaf. `progress` hears the jobs read so far, and then those ended of all.
    """
    sizes = None if nodes is None else _checked_nodes(nodes)
    # Tried on an empty cluster first, so that a slip is refused before a long log is read.
    _configure(Cluster(), configuration or {}, policy, backfill)
    with closing(Log(Path(log), lambda count: progress(count, None))) as read:
        if not read.size:
            causes = ", ".join(f"{count:,} with {cause}" for cause, count in read.dropped.items())
            raise ValueError(f"{log}: there is no job to simulate{f' ({causes})' if causes else ''}")
        notes = read.notes
        machines = Machines(sizes or [_pool(read, notes)])
        records = iter(read)
        first = next(records)
        simulation = Simulation(first.submit)
        cluster = simulation.cluster
        _configure(cluster, configuration or _equal_queues(read), policy, backfill)
        for number, capacity in enumerate(machines.capacities):
            simulation.start_agent(f"node{number}", Offer(capacity))
        feeder = _Feeder(simulation, machines, records, read.dropped)
        simulation.at(first.submit, feeder.arrive, first)
        metrics, scorer = Metrics(cluster), Scorer(cluster, estimate_every)
        for changes in simulation.rounds():
            metrics.observe(changes)
            scorer.observe(changes)
            progress(metrics.overall.jobs, read.size)
        if unlimited := read.count_without_limit():
            notes.append(f"No time limit is given for {unlimited:,} of the jobs, which hinders backfilling.")
    notes += [
        f"The nodes state no {name}, so jobs' need of it is ignored." for name in sorted(feeder.ignored)
    ]
    if feeder.redirected:
        notes.append(f"The rules placed {feeder.redirected:,} of the jobs, whose own queue is not a leaf.")
    return {
        **metrics.summary(),
        "nodes": len(machines.capacities),
        "capacity": to_outer(cluster.nodes.capacity),
        "dropped": read.dropped.total(),
        "dropped_by_cause": dict(read.dropped.most_common()),
        "notes": notes,
        "timeline": metrics.moments(),
        "estimates": scorer.score(),
    }


def _checked_nodes(nodes: Sequence[Mapping[str, float | str]]) -> list[dict[str, float]]:
    if not 0 < len(nodes) <= MOST_NODES:
        raise ValueError(f"nodes: the cluster must have from 1 to {MOST_NODES:,} nodes")
    sizes = [{name: parse_amount(name, amount) for name, amount in node.items()} for node in nodes]
    if unknown := {name for size in sizes for name in size} - {"cpu", "memory", "gpu"}:
        raise ValueError(f"nodes: logs ask only for cpu, memory and gpu, not {min(unknown)!r:.60}")
    if not all(size.get("cpu") and size.get("gpu", 0) in range(MOST_NODES) for size in sizes):
        raise ValueError(f"nodes: each needs some cpu, and a whole number of GPUs under {MOST_NODES:,}")
    return sizes


def _pool(log: Log, notes: list[str]) -> dict[str, float]:
    if log.stated_cpus:
        return {"cpu": log.stated_cpus}
    peaks = {name: -(-log.peak(name) // 1) for name in ("cpu", "memory", "gpu")}
    pool = {name: min(peak, MOST_NODES) if name == "gpu" else peak for name, peak in peaks.items() if peak}
    notes.append(
        f"The log states no size, so the cluster is one pool of {format_resources(pool)}: the most that "
        "it shows in use at once. Give the real nodes for a truer result."
    )
    return pool


@lru_cache(maxsize=limits.QUEUES)
def _leaf_path(name: str) -> str:
    parts = name.removeprefix("root.").split(".")[: limits.QUEUE_DEPTH - 1]
    return ".".join(["root", *(re.sub(r"^\W|[^\w@+-]", "_", part)[:128] or "_" for part in parts)])


def _equal_queues(log: Log) -> dict[str, Any]:
    names = log.queues()
    if len(names) > limits.QUEUES:
        raise ValueError(f"the log names more queues than the limit of {limits.QUEUES:,}; give a queue file")
    return {"queues": {_leaf_path(name): {} for name in names}}


def _configure(cluster: Cluster, body: Mapping[str, Any], policy: str | None, backfill: str | None) -> None:
    translate.register_installed_policies()
    try:
        configuration = Configuration.model_validate(body)
        override = QueueSettings.model_validate({"policy": policy or "drf", "backfill": backfill})
        chosen = translate.queue_rules(override).policy
        tree = {path: translate.queue_rules(each) for path, each in configuration.queues.items()}
        engine.apply(cluster, commands.Configure(tree, translate.cluster_rules(configuration)))
        tree = queries.declared_queues(cluster)
        for path, rules in tree.items():
            in_leaf = chosen if policy and cluster.queues[path].is_leaf else rules.policy
            tree[path] = replace(rules, policy=in_leaf, backfill=override.backfill or rules.backfill)
        engine.apply(cluster, commands.Configure(tree))
    except ValidationError as error:
        raise ValueError(": ".join(describe_errors(error.errors())[0])) from None
    except Refusal as refusal:
        raise ValueError(str(refusal)) from None


@dataclass
class _Feeder:
    """Submits each record when its time comes, and reads no further ahead than the next."""

    _simulation: Simulation
    _machines: Machines
    _records: Iterator[Record]
    _dropped: Counter[str]
    ignored: set[str] = field(default_factory=set)
    redirected: int = 0

    def arrive(self, record: Record) -> None:
        try:
            self._submit(record)
        except Refusal as refusal:
            self._dropped[f"refused by the queues ({refusal.code})"] += 1
        if following := next(self._records, None):
            self._simulation.at(following.submit, self.arrive, following)

    def _submit(self, record: Record) -> None:
        cluster = self._simulation.cluster
        kind = self._machines.kind_for(record.cpu, record.memory, record.gpu, record.nodes)
        if kind is None:
            self._dropped["larger than the cluster"] += 1
            return
        needs = {name for name in ("memory", "gpu") if getattr(record, name)}
        self.ignored |= needs - self._machines.resources
        named = _leaf_path(record.queue) if record.queue else None
        if named and not (named in cluster.queues and cluster.queues[named].is_leaf):
            named, self.redirected = None, self.redirected + 1
        # As an admin, since who may use a queue was settled when the job really ran.
        user = User(record.user or "unknown", admin=True, groups=(record.group,) if record.group else ())
        queue = self._simulation.apply(commands.ChooseQueue(user, named, [kind.shape]))
        rules = StageRules("main", kind, time_limit=record.limit, program=record.name)
        job = self._simulation.apply(commands.Submit(user.name, queue.path, [(rules, kind.gang or 1)]))
        run = Run(record.run)
        self._simulation.behave(job, [lambda _: run])
