"""How many bytes each job takes on the server, kept current by the commit that adds them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic_core import to_json
from sqlalchemy import Connection, func, select

from fairgrant.api import limits
from fairgrant.core.model import Changes, Grant, Job, Request
from fairgrant.store.rows import Additions
from fairgrant.store.tables import jobs

# What a row and its index entries take, roughly, so that a flood of silent tasks counts too.
ROW_BYTES = 200


@dataclass(slots=True)
class Growth:
    records: int = 0
    logs: int = 0


def growth(changes: Changes, additions: Additions) -> dict[Job, Growth]:
    """What a batch adds to jobs, beyond the size that a new one is submitted with."""
    grown: dict[Job, Growth] = defaultdict(Growth)
    records: list[Request | Grant] = [*changes.requests, *changes.grants]
    for record in records:
        if record.ended_at is not None:
            grown[record.stage.job].records += ROW_BYTES
    for attempt in changes.attempts:
        if attempt.ended_at is not None:
            added, outcome = grown[attempt.grant.stage.job], attempt.outcome
            added.records += ROW_BYTES
            # A lost attempt's length is unknown. Counting a byte has its files pruned with the other logs.
            for log in (outcome.stdout, outcome.stderr) if outcome else (1,):
                added.logs += len(log) if isinstance(log, bytes) else min(max(log, 0), limits.LOG_BYTES)
    if additions.commands:
        by_id = {job.id: job for job in changes.jobs}
        for command in additions.commands:
            grown[by_id[command["job_id"]]].records += len(to_json(command))
    return grown


def by_owner(changes: Changes, additions: Additions) -> Iterator[tuple[str, int]]:
    for job in changes.jobs if additions.jobs else ():
        if job.id in additions.jobs:
            yield job.owner, additions.jobs[job.id].size
    for job, added in growth(changes, additions).items():
        yield job.owner, added.records + added.logs


def totals(connection: Connection) -> Counter[str]:
    query = select(jobs.c.owner, func.sum(jobs.c.record_bytes + jobs.c.log_bytes)).group_by(jobs.c.owner)
    return Counter({owner: int(size) for owner, size in connection.execute(query)})
