"""The variables that jobs took from their submitters. They may be secret, so they are soon erased."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, bindparam, exists, select

from fairgrant.api.orders import Submitter
from fairgrant.core.model import Job
from fairgrant.store import bulk
from fairgrant.store.direct import Lookup, execute
from fairgrant.store.tables import environments, jobs

KEPT_SECONDS = 30 * 86_400  # after a job has failed or been cancelled, for a retry

_OF_JOB = Lookup(
    select(jobs.c.submitter, environments.c.variables)
    .outerjoin(environments, environments.c.digest == jobs.c.environment)
    .where(jobs.c.id == bindparam("id"))
)
_ADD = "INSERT INTO environments (digest, variables) VALUES (?, ?) ON CONFLICT DO NOTHING"
_DROP = "DELETE FROM environments WHERE digest = ? AND NOT EXISTS (SELECT 1 FROM jobs WHERE environment = ?)"


class Environment(NamedTuple):
    digest: str
    text: str

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> "Environment":
        encoded = to_json(dict(sorted(variables.items())))
        return cls(hashlib.sha256(encoded).hexdigest(), encoded.decode())


def add(connection: Connection, added: Iterable[Environment | None]) -> None:
    for environment in filter(None, set(added)):
        _execute(connection, _ADD, *environment)


def erase_for_succeeded(connection: Connection, changed: Iterable[Job]) -> None:
    done = {job.id: job.environment for job in changed if job.environment and job.ending == "succeeded"}
    bulk.update(connection, jobs, [{"id": job_id, "environment": None} for job_id in done])
    for digest in set(done.values()):
        _execute(connection, _DROP, digest, digest)


def _execute(connection: Connection, statement: str, *values: str) -> None:
    execute(
        connection, statement if connection.dialect.name == "sqlite" else statement.replace("?", "%s"), values
    )


def any_ended_before(connection: Connection, moment: float) -> bool:
    return bool(
        connection.scalar(select(exists().where(jobs.c.environment.is_not(None), jobs.c.ended_at < moment)))
    )


def erase_ended_before(connection: Connection, moment: float) -> None:
    old = jobs.update().where(jobs.c.environment.is_not(None), jobs.c.ended_at < moment)
    connection.execute(old.values(environment=None))
    erase_unused(connection)


def erase_unused(connection: Connection) -> None:
    connection.execute(
        environments.delete().where(~exists().where(jobs.c.environment == environments.c.digest))
    )


def submitter_of(connection: Connection, job_id: int) -> Submitter:
    """With no variables if they have been erased."""
    (row,) = _OF_JOB.rows(connection, id=job_id)
    return as_submitter(row["submitter"], row["variables"])


def as_submitter(facts: Mapping[str, Any] | None, variables: str | None) -> Submitter:
    facts = facts or {"umask": None, "limits": {}}
    return {"env": from_json(variables or "{}"), "umask": facts["umask"], "limits": facts["limits"]}
