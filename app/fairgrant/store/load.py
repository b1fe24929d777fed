"""Rebuilding the core from SQL. Start-up, takeover and recovery from a failed commit all come this way."""

import math
from collections import namedtuple
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Select, Table, func, select

from fairgrant import translate
from fairgrant.api.queues import Configuration, QueueSettings
from fairgrant.api.units import to_inner
from fairgrant.api.views import ENDED
from fairgrant.core import commands, engine, queries, restore
from fairgrant.core.model import (
    Attempt,
    Cluster,
    Copy,
    Counters,
    Driver,
    Ending,
    Grant,
    History,
    Job,
    Node,
    Offer,
    Outcome,
    Past,
    PastAttempts,
    Quarantine,
    Queue,
    Ranges,
    Request,
    Room,
    RunTimes,
    Stage,
    Timing,
)
from fairgrant.store import tables
from fairgrant.store.commit import Writer
from fairgrant.store.errors import StoreError

_IDS_PER_QUERY = 5000
_STAGES_LEARNT = 1000


def load(connection: Connection, now: float) -> Writer:
    """Raise the epoch, so that any earlier commit has landed or never will, then read the live state."""
    leader = tables.leader
    with connection.begin():
        connection.execute(leader.update().values(epoch=leader.c.epoch + 1))
        row = connection.execute(leader.select()).one()
    cluster = Cluster(now)
    cluster.counters = Counters(**row.counters)
    cluster.rules = translate.cluster_rules(Configuration.model_validate(row.rules))
    with connection.begin():
        _load_queues(connection, cluster)
        _load_nodes(connection, cluster)
        restore.settle(cluster)
        _load_run_times(connection, cluster.run_times)
        _load_work(connection, cluster)
    cluster.take_changes()
    if queries.DEFAULT_QUEUE not in cluster.queues:
        engine.apply(cluster, commands.Configure(queries.declared_queues(cluster)))
        cluster.changes.queues["root"] = None
    return Writer(connection, cluster, row.cluster_id, row.epoch)


def _load_queues(connection: Connection, cluster: Cluster) -> None:
    for row in sorted(connection.execute(select(tables.queues)), key=lambda row: len(row.path)):
        try:
            rules = translate.queue_rules(QueueSettings.model_validate(row.settings))
        except ValueError as error:
            raise StoreError(f"queue {row.path}: {error}, or install the package that provides it") from None
        pasts = {name: Past(**past) for name, past in row.past_usage.items()}
        restore.add_queue(cluster, row.path, rules, row.automatic, pasts)


def _load_nodes(connection: Connection, cluster: Cluster) -> None:
    for row in connection.execute(select(tables.nodes)):
        stored = {each.name: getattr(row, each.name) for each in fields(Offer)}
        stored["capacity"] = to_inner(row.capacity)
        offer = Offer(**stored)
        node = Node(
            row.name, row.agent, row.run, offer, Room.empty(offer.capacity), row.presence, row.seen_at
        )
        node.drained, node.leaving, node.fence = row.drained, row.leaving, row.fence
        node.ends_at = row.ends_at
        node.paces.extend(row.paces)
        node.quarantines = {user: Quarantine(**each) for user, each in row.quarantines.items()}
        restore.add_node(cluster, node)


def _stream(connection: Connection, query: Select[*tuple[Any, ...]]) -> Iterator[Any]:
    """As named tuples, whose fields are far quicker to read than a row's."""
    result = connection.execute(query, execution_options={"yield_per": 1000})
    return map(namedtuple("Stored", result.keys())._make, result)  # type: ignore[attr-defined]


def _live(connection: Connection, table: Table, *unused: str) -> list[Any]:
    query = select(*(column for column in table.c if column.name not in unused))
    # Sorted here, since ORDER BY would tempt the planner away from the index on the end.
    return sorted(_stream(connection, query.where(table.c.ended_at.is_(None))), key=attrgetter("id"))


def _load_jobs(connection: Connection, cluster: Cluster) -> dict[int, Stage]:
    rows = _live(connection, tables.jobs, "name", "idempotency_key", "fingerprint", "after_jobs", "submitter")
    live = {row.id: _bare_job(row, cluster.queues[row.queue]) for row in rows}
    # Definitions can be large, so each is dropped as soon as its rules are known.
    query = select(tables.stages).join(tables.jobs).where(tables.jobs.c.ended_at.is_(None))
    stages = {row.id: _stage(row, live[row.job_id]) for row in _stream(connection, query)}
    for stage in sorted(stages.values(), key=attrgetter("position")):
        stage.job.stages[stage.rules.name] = stage
    ended = endings(connection, {other for row in rows for other in row.awaited or ()} - live.keys())
    for row in rows:
        restore.add_job(
            cluster, live[row.id], {other: ended.get(other) for other in row.awaited or ()}, row.admitted
        )
    return stages


def _load_work(connection: Connection, cluster: Cluster) -> None:
    stages = _load_jobs(connection, cluster)
    requests = {
        row.id: _build_request(row, stages[row.stage_id]) for row in _live(connection, tables.requests)
    }
    _load_histories(connection, cluster, stages, requests)
    for row in _live(connection, tables.copies):
        kept = {name: value for name, value in row._asdict().items() if name not in ("job_id", "stage_id")}
        requests[row.request_id].copy = Copy(stage=stages[row.stage_id], **kept)
    _load_grants(connection, cluster, requests)
    for request in requests.values():
        restore.add_request(cluster, request)
    for stage in stages.values():
        if stage.rules.speculation and stage.ending is None:
            _load_timing(connection, stage)


def build_job(row: Any, stage_rows: Iterable[Any], queue: Queue) -> Job:
    job = _bare_job(row, queue)
    job.stages = {each.name: _stage(each, job) for each in sorted(stage_rows, key=attrgetter("position"))}
    return job


def _bare_job(row: Any, queue: Queue) -> Job:
    job = restore.new_job(row.id, row.owner, queue, row.priority, row.submitted_at)
    job.held, job.cancelling, job.has_webhook = row.held, row.cancelling, row.webhook is not None
    job.peak_grants, job.started_at, job.environment = row.peak_grants, row.started_at, row.environment
    if row.after_outcomes:
        job.outcomes = {int(other): how for other, how in row.after_outcomes.items()}
    if stored := row.driver:
        job.driver = Driver(
            stored["heartbeat_timeout"], Ranges(stored["used_keys"]), {}, dict(stored["revoked"])
        )
        job.driver.version, job.driver.verdict = stored["version"], stored["verdict"]
        job.driver.missed_heartbeat = stored["missed_heartbeat"]
    return job


def _stage(row: Any, job: Job) -> Stage:
    counts = row.size, row.succeeded, row.failed, row.cancelled, row.peak_grants
    stage = Stage(
        row.id, job, row.position, translate.stage_rules(row.name, row.definition), *counts, row.ending
    )
    stage.timing = None if row.typical_seconds is None else Timing(row.typical_seconds)
    return stage


def _build_request(row: Any, stage: Stage) -> Request:
    request = Request(row.id, stage, row.kind, Ranges(row.ranges), row.created_at)
    request.avoid = translate.names(row.avoid)
    request.patient_until = math.inf if row.patient_until is None else row.patient_until
    if driver := stage.job.driver:
        request.kind, request.driver_key = translate.kind_of(row.resources, row.labels), row.driver_key
        request.prefer, request.exclude = frozenset(row.prefer), frozenset(row.exclude)
        driver.requests[row.driver_key] = request
    return request


def _load_histories(
    connection: Connection, cluster: Cluster, stages: dict[int, Stage], requests: dict[int, Request]
) -> None:
    for row in connection.execute(select(tables.tasks)):
        stage = stages[row.stage_id]
        history = History(
            row.attempts, row.failures, row.losses, row.copies, row.tried, row.failed_on, row.due
        )
        history.request = requests.get(row.request_id)
        restore.add_history(cluster, stage, row.task, history)


def _load_grants(connection: Connection, cluster: Cluster, requests: dict[int, Request]) -> None:
    grants = {}
    for row in _live(connection, tables.grants):
        request, node = requests[row.request_id], cluster.nodes.by_name[row.node]
        grant = grants[row.id] = Grant(row.id, request, node, tuple(row.gpus), row.granted_at)
        grant.turn, grant.turn_started_at, grant.time_limit = row.turn, row.turn_started_at, row.time_limit
        grant.recall_order, grant.stop_order = row.recall_order, row.stop_order
        grant.publish_order, grant.backlog = row.publish_order, Ranges(row.backlog)
        grant.stop, grant.revoked = row.stop, row.stop == "preempted"
        restore.add_grant(cluster, grant)
        if grant.stop and (driver := grant.stage.job.driver) and request.driver_key is not None:
            del driver.requests[request.driver_key]
    exited = []
    for row in _live(connection, tables.attempts):
        if row.grant_id not in grants:
            exited.append(row)
            continue
        grant = grants[row.grant_id]
        attempt = Attempt(row.id, grant, row.turn, row.task, row.number, row.started_at, grant.request.copy)
        grant.attempt = attempt
        # A loser that is still being stopped has no history left once its task is decided.
        if grant.stop != "superseded" or row.task in grant.stage.histories:
            grant.stage.running.setdefault(row.task, []).append(attempt)
        attempt.progress, attempt.progressed_at = row.progress, cluster.now
        attempt.reason, attempt.message = row.reason, row.message
        if row.receipt:
            attempt.receipt, attempt.early_outcome = row.receipt, _outcome(row, cluster.now)
    requests_by_stage = {grant.stage.id: grant.request for grant in grants.values()}
    for row in exited:
        _load_exited_member(cluster, row, requests_by_stage[row.stage_id])


def _load_exited_member(cluster: Cluster, row: Any, request: Request) -> None:
    """A gang's member that has exited 0 and given up its grant, and waits for the others."""
    node = cluster.nodes.by_name.get(row.node) or Node(row.node, "", 0, Offer({}), Room({}), "offline")
    grant = Grant(row.grant_id, request, node, (), row.started_at, ended_at=cluster.now)
    attempt = Attempt(row.id, grant, row.turn, row.task, row.number, row.started_at, progress=row.progress)
    attempt.outcome, attempt.receipt = _outcome(row, cluster.now), row.receipt
    grant.publish_order = int(row.receipt is not None)  # it has published, so it was told to
    request.stage.running[row.task] = [attempt]


def _outcome(row: Any, now: float) -> Outcome:
    outcome = Outcome(row.task, row.started_at, now - row.started_at, row.exit_code, message=row.message)
    outcome.cpu_seconds, outcome.peak_memory = row.cpu_seconds, row.peak_memory
    outcome.log_cut = bool(row.log_cut)
    outcome.stdout, outcome.stderr = row.stdout or row.stdout_bytes, row.stderr or row.stderr_bytes
    return outcome


def _load_timing(connection: Connection, stage: Stage) -> None:
    table = tables.attempts.c
    query = (
        select(table.ended_at - table.started_at)
        .where(table.job_id == stage.job.id, table.stage_id == stage.id)
        .where(table.state == "succeeded", table.reason.is_(None))
        .order_by(table.id.desc())
        .limit(1000)
    )
    stage.timing = stage.timing or Timing()
    stage.timing.recent.extend(reversed(connection.scalars(query).all()))


def endings(connection: Connection, job_ids: Iterable[int]) -> dict[int, Ending | None]:
    """How each of these jobs has ended, or None for one that is live. Unknown ids are left out."""
    jobs, ids = tables.jobs.c, sorted(job_ids)
    return {
        row.id: row.state if row.state in ENDED else None
        for start in range(0, len(ids), _IDS_PER_QUERY)
        for row in connection.execute(
            select(jobs.id, jobs.state).where(jobs.id.in_(ids[start : start + _IDS_PER_QUERY]))
        )
    }


@dataclass(frozen=True, slots=True)
class StoredJob:
    """All that `retry` needs of a job, whether or not it is still in memory."""

    row: Any
    stage_rows: Sequence[Any]
    after: dict[int, Ending | None]
    records: dict[int, PastAttempts]


def stored_job(connection: Connection, job_id: int) -> StoredJob | None:
    row = connection.execute(select(tables.jobs).where(tables.jobs.c.id == job_id)).first()
    if row is None:
        return None
    stage_rows = connection.execute(select(tables.stages).where(tables.stages.c.job_id == job_id)).all()
    records = {each.id: _record(connection, each.id) for each in stage_rows if each.failed or each.cancelled}
    return StoredJob(row, stage_rows, endings(connection, row.awaited or ()), records)


def _record(connection: Connection, stage_id: int) -> PastAttempts:
    table = tables.attempts.c
    query = (
        select(table.task, func.max(table.number), func.count().filter(table.state == "succeeded"))
        .where(table.stage_id == stage_id)
        .group_by(table.task)
        .order_by(table.task)
    )
    succeeded, numbers = Ranges(), {}
    for task, number, won in connection.execute(query):
        if won:
            succeeded.add(task, task + 1)
        else:
            numbers[task] = number
    return PastAttempts(succeeded, numbers)


def _load_run_times(connection: Connection, run_times: RunTimes) -> None:
    """Learn how long users' work takes afresh, from the stages that ended last."""
    attempts, jobs, stages = tables.attempts, tables.jobs, tables.stages
    one_run = (
        select(attempts.c.ended_at - attempts.c.started_at)
        .where(
            attempts.c.stage_id == stages.c.id, attempts.c.state == "succeeded", attempts.c.reason.is_(None)
        )
        .limit(1)
        .scalar_subquery()
    )
    query = (
        select(jobs.c.owner, stages.c.name, stages.c.definition, one_run)
        .join_from(stages, jobs)
        .where(stages.c.ending.is_not(None), stages.c.succeeded > 0, jobs.c.driver.is_(None))
        .order_by(stages.c.id.desc())
        .limit(_STAGES_LEARNT)
    )
    for owner, name, definition, seconds in reversed(connection.execute(query).all()):
        if seconds is not None:
            run_times.learn(owner, translate.stage_rules(name, definition), seconds)
