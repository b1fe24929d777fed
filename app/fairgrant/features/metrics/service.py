"""Prometheus metrics and log events. No label holds a user, a job, a node or a path that was asked for."""

import collections
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from starlette.types import Scope

from fairgrant import logs
from fairgrant.api.units import to_outer
from fairgrant.api.views import ENDED, AttemptState
from fairgrant.core import queries
from fairgrant.core.model import Amounts, Cluster, NodeState, plus
from fairgrant.features.quotas.service import Quotas
from fairgrant.server.context import Server
from fairgrant.server.loop import Batch
from fairgrant.server.problems import Problem

MOST_QUEUES = 200
MOST_RESOURCES = 10
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


class Metrics:
    def __init__(self, server: Server, quotas: Quotas) -> None:
        self._server = server
        self._quotas = quotas
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._submitted = self._counter("jobs_submitted", "Jobs accepted.")
        self._jobs = self._counter("jobs_ended", "Jobs that have ended.", state=ENDED)
        self._attempts = self._counter(
            "attempts_ended", "Attempts that have ended.", state=get_args(AttemptState)[1:]
        )
        self._preemptions = self._counter("preemptions", "Grants taken back for other work.")
        self.webhook_tries = self._counter(
            "webhook_tries", "Tries to deliver a webhook.", outcome=("delivered", "retried", "failed")
        )
        self._batches = Histogram(
            "fairgrant_batch_seconds",
            "Time to apply, schedule and commit one batch.",
            registry=self._registry,
            buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
        )
        self._requests: collections.Counter[tuple[str, ...]] = collections.Counter()
        self._node_states: dict[str, str] = {}
        server.loop.observers.append(self.observe)
        server.hooks.on_reply.append(self.count_request)

    def _counter(self, name: str, meaning: str, **labels: tuple[str, ...]) -> Counter:
        counter = Counter(f"fairgrant_{name}", meaning, labels, registry=self._registry)
        # A series that starts at zero has a rate from its first event.
        for value in next(iter(labels.values()), ()):
            counter.labels(value)
        return counter

    def count_request(self, scope: Scope, status: int) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "other"
        self._requests[method, getattr(scope.get("route"), "name", "none"), f"{status // 100}xx"] += 1

    def observe(self, batch: Batch) -> None:
        changes = batch.changes
        if not changes:
            return
        self._batches.observe(self._server.loop.now() - batch.cluster.now)
        for job in changes.jobs:
            if job.id in batch.additions.jobs:
                self._submitted.inc()
                logs.event("job.submitted", job=job.id, user=job.owner, queue=job.queue.path)
            if job.ending:
                self._jobs.labels(job.ending).inc()
                logs.event("job.ended", job=job.id, user=job.owner, queue=job.queue.path, state=job.ending)
        ended = collections.Counter(each.state for each in changes.attempts if each.ended_at is not None)
        for state, count in ended.items():
            self._attempts.labels(state).inc(count)
        for each in changes.preemptions:
            self._preemptions.inc()
            logs.event("grant.preempted", job=each.victim.stage.job.id, for_job=each.request.stage.job.id)
        for name in changes.nodes:
            node, before = batch.cluster.nodes.by_name.get(name), self._node_states.pop(name, None)
            if node:
                self._node_states[name] = node.state
                if node.state != before:
                    logs.event("node.changed", node=name, state=node.state)

    async def render(self) -> bytes:
        server, found = self._server, []
        with suppress(Problem):
            found = await server.loop.inspect(lambda cluster: list(_of_cluster(cluster)))
        if found:
            stored = self._quotas.stored.total() + self._quotas.shipped.total()
            found.append(
                _gauge("stored_bytes", "What jobs, their logs and shipped files take.", {(): stored})
            )
        with suppress(OSError):
            free = shutil.disk_usage(server.data).free
            found.append(_gauge("data_free_bytes", "Free space in the data folder.", {(): free}))
        requests = CounterMetricFamily(
            "fairgrant_http_requests", "Requests answered.", labels=("method", "route", "status")
        )
        for key, count in sorted(self._requests.items()):
            requests.add_metric(key, count)
        failures = server.sign_ins.failures
        found += [
            requests,
            CounterMetricFamily("fairgrant_failed_sign_ins", "Requests with a wrong token.", failures),
            _gauge("scheduling", "1 while this server schedules.", {(): server.loop.trouble is None}),
            _gauge("build_info", "The server's version.", {(version("fairgrant"),): 1}, "version"),
        ]
        return generate_latest(_Fixed([*found, *self._registry.collect()]))


class _Fixed(list[Metric]):
    def collect(self) -> list[Metric]:
        return self


def _gauge(name: str, meaning: str, values: Mapping[Any, float], *labels: str) -> Metric:
    family = GaugeMetricFamily(f"fairgrant_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _of_cluster(cluster: Cluster) -> Iterator[Metric]:
    capacity = cluster.nodes.capacity
    names = ["cpu", "memory", "gpu", *sorted(capacity.keys() - {"cpu", "memory", "gpu"})][:MOST_RESOURCES]

    def by_resource(amounts: Amounts, *key: str) -> dict[tuple[str, ...], float]:
        outer = to_outer(amounts)
        return {(*key, name): outer.get(name, 0) for name in names}

    nodes = collections.Counter(node.state for node in cluster.nodes.by_name.values())
    running = sum(job.grants > 0 for job in cluster.jobs.values())
    live = {("running",): running, ("waiting",): len(cluster.jobs) - running}
    grants = sum(len(node.grants) for node in cluster.nodes.by_name.values())
    yield _gauge("nodes", "Nodes.", {(state,): nodes[state] for state in get_args(NodeState)}, "state")
    yield _gauge("jobs", "Live jobs.", live, "state")
    yield _gauge("grants", "Slots in use.", {(): grants})
    yield _gauge("wanted_slots", "Slots that jobs are asking for.", {(): sum(cluster.wanted.values())})
    yield _gauge(
        "capacity", "What ready nodes offer, in cores, bytes or units.", by_resource(capacity), "resource"
    )
    yield _gauge(
        "queues", f"Queues. The {MOST_QUEUES} nearest the root have series.", {(): len(cluster.queues)}
    )
    shown = sorted(cluster.queues.values(), key=lambda queue: (queue.path.count("."), queue.path))[
        :MOST_QUEUES
    ]
    fair = queries.fair_shares(cluster)
    for name, meaning, amounts in (
        ("used", "What a queue holds.", [queue.usage for queue in shown]),
        ("demand", "What a queue holds and asks for.", [plus(queue.usage, queue.pending) for queue in shown]),
        ("fair_share", "What a queue is due now.", [fair[queue] for queue in shown]),
    ):
        values: dict[tuple[str, ...], float] = {}
        for queue, each in zip(shown, amounts, strict=True):
            values |= by_resource(each, queue.path)
        yield _gauge(f"queue_{name}", meaning, values, "queue", "resource")
    starved = {(queue.path,): cluster.now - (queue.starved_since or cluster.now) for queue in shown}
    yield _gauge("queue_starved_seconds", "How long a queue has been short of its due.", starved, "queue")
