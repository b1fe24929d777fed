"""Which shipments each job names, and the outputs that attempts have sent back.

A task has at most one output: that of its successful attempt, or else of its last attempt if that failed.
Only a stage with no declared output sends anything after a failure. Its `path` is ".", for all that changed.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, Connection, Index, Integer, Select, Text, exists, func, select

from fairgrant.api import limits
from fairgrant.api.shipping import folders
from fairgrant.api.shipping.shipments import Entry, OutputInfo
from fairgrant.api.views import Page
from fairgrant.store.reading.paging import Window
from fairgrant.store.tables import Id, Json, attempts, define, jobs, primary, stages

shipments = define("shipments", job_id=primary(Id), shipment=primary(Text))

outputs = define(
    "outputs",
    Index("outputs_by_job", "job_id"),
    stage_id=primary(Id),
    task=primary(Integer),
    number=primary(Integer),
    job_id=Id,
    path=Text,
    files=Integer,
    bytes=BigInteger,
    length=Integer,  # of `entries`
    entries=Json,
)

Key = tuple[int, int, int]  # of an output: its stage's id, its task and its attempt's number

_ITS_ATTEMPT = (
    (attempts.c.stage_id == outputs.c.stage_id)
    & (attempts.c.task == outputs.c.task)
    & (attempts.c.number == outputs.c.number)
)
_LATER = attempts.alias()
_COUNTS = (attempts.c.state == "succeeded") | (
    (attempts.c.state == "failed")
    & (outputs.c.path == ".")
    & ~exists().where(
        _LATER.c.stage_id == attempts.c.stage_id,
        _LATER.c.task == attempts.c.task,
        (_LATER.c.state == "succeeded")
        | ((_LATER.c.number > attempts.c.number) & (_LATER.c.state == "failed")),
    )
)


def name(connection: Connection, job_id: int, ids: Sequence[str]) -> None:
    connection.execute(shipments.insert(), [{"job_id": job_id, "shipment": each} for each in ids])


def of_job(connection: Connection, job_id: int) -> Sequence[str]:
    return connection.scalars(select(shipments.c.shipment).where(shipments.c.job_id == job_id)).all()


def shipped_jobs(connection: Connection, job_ids: Sequence[int]) -> set[int]:
    """Those of these jobs that were shipped."""
    return set(connection.scalars(select(shipments.c.job_id).where(shipments.c.job_id.in_(job_ids))))


def _is(key: Key) -> tuple[Any, ...]:
    return tuple(column == value for column, value in zip(outputs.primary_key, key, strict=True))


def put_output(connection: Connection, job_id: int, key: Key, path: str, entries: list[Entry]) -> None:
    files, size = folders.totals(entries)
    row = dict(zip(("stage_id", "task", "number"), key, strict=True), job_id=job_id, files=files, bytes=size)
    connection.execute(outputs.delete().where(*_is(key)))
    connection.execute(outputs.insert(), row | {"path": path, "length": len(entries), "entries": entries})


def output_entries(connection: Connection, key: Key) -> list[Entry]:
    return connection.scalar(select(outputs.c.entries).where(*_is(key))) or []


def _published(
    job_id: int, *columns: Any, among: Sequence[str] | None, task: int | None
) -> Select[*tuple[Any, ...]]:
    query = (
        select(*columns)
        .select_from(attempts.join(outputs, _ITS_ATTEMPT).join(stages, stages.c.id == attempts.c.stage_id))
        .where(attempts.c.job_id == job_id, _COUNTS)
    )
    query = query if among is None else query.where(stages.c.name.in_(among))
    return query if task is None else query.where(attempts.c.task == task)


def summaries(
    connection: Connection, job_id: int, window: Window, stage: str | None = None, task: int | None = None
) -> tuple[Sequence[Any], str | None]:
    """Oldest first, so that an output comes after those of the stages that it waited for."""
    columns = outputs.c["task", "number", "path", "files", "bytes", "length"]
    among = None if stage is None else [stage]
    query = _published(job_id, attempts.c.id, stages.c.name.label("stage"), *columns, among=among, task=task)
    return window.read(connection, query, attempts.c.id)


def list_outputs(
    connection: Connection, job_id: int, window: Window, stage: str | None, task: int | None
) -> Page[OutputInfo]:
    """A page ends early once it holds as many entries as one output may."""
    rows, cursor = summaries(connection, job_id, window, stage, task)
    length = 0
    for place, row in enumerate(rows[:-1]):
        if (length := length + row["length"]) >= limits.FOLDER_ENTRIES:
            rows, cursor = rows[: place + 1], str(row["id"])
            break
    query = _published(job_id, attempts.c.id, outputs.c.entries, among=None, task=None)
    found = connection.execute(query.where(attempts.c.id.in_([row["id"] for row in rows])))
    entries = {row.id: row.entries for row in found}
    items: list[Any] = [
        {name: row[name] for name in ("stage", "task", "path", "files", "bytes")}
        | {"attempt": row["number"], "entries": entries[row["id"]]}
        for row in rows
        if row["id"] in entries
    ]
    return {"items": items, "next": cursor}


def totals(connection: Connection, job_id: int) -> tuple[int, int, int]:
    """Outputs, files and bytes."""
    sums = func.count(), func.sum(outputs.c.files), func.sum(outputs.c.bytes)
    count, files, size = connection.execute(_published(job_id, *sums, among=None, task=None)).one()
    return count, int(files or 0), int(size or 0)


def layers(
    connection: Connection, job_id: int, among: Sequence[str] | None, task: int | None = None
) -> list[tuple[str, int, list[Entry]]]:
    """The stage, task and entries of each output, oldest first. Raises Unfit if there are too many."""
    length = connection.scalar(_published(job_id, func.sum(outputs.c.length), among=among, task=task)) or 0
    if length > limits.WORKSPACE_ENTRIES:
        raise folders.Unfit(
            f"the outputs have {length:,} files, folders and links, and the limit is "
            f"{limits.WORKSPACE_ENTRIES:,}"
        )
    query = _published(job_id, stages.c.name, outputs.c.task, outputs.c.entries, among=among, task=task)
    return [(row.name, row.task, row.entries) for row in connection.execute(query.order_by(attempts.c.id))]


def earlier_stages(connection: Connection, job_id: int, stage: str) -> list[str]:
    """Those that it waits for, directly or not."""
    query = select(stages.c.name, stages.c.definition["after"]).where(stages.c.job_id == job_id)
    after: dict[str, list[str]] = {row[0]: row[1] for row in connection.execute(query)}
    found: set[str] = set()
    pending = list(after[stage])
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += after[each]
    return sorted(found)


def named_by(connection: Connection, owner: str) -> tuple[set[str], set[str]]:
    """The shipments of a user's jobs, and the contents of outputs that are published or still may be."""
    query = select(shipments.c.shipment).join(jobs, jobs.c.id == shipments.c.job_id)
    ids = set(connection.scalars(query.where(jobs.c.owner == owner).distinct()))
    lost = exists().where(_ITS_ATTEMPT, attempts.c.state.not_in(("running", "succeeded", "failed")))
    query = select(outputs.c.entries).join(jobs, jobs.c.id == outputs.c.job_id)
    found = connection.scalars(query.where(jobs.c.owner == owner, ~lost).execution_options(yield_per=100))
    return ids, {digest for entries in found for digest in folders.sizes_of(entries)}
