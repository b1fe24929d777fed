"""The record of what admins have changed. Each entry is written in the transaction that makes its change."""

import time
from typing import cast

from sqlalchemy import Column, Connection, Double, Index, RowMapping, Text, func, select

from fairgrant import logs
from fairgrant.api.features.operations import AuditEntry
from fairgrant.api.views import Page
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.auth.sign_ins import origin
from fairgrant.server.loop import Batch
from fairgrant.store.reading.paging import Window
from fairgrant.store.reading.views import timestamp
from fairgrant.store.tables import Json, define, serial

audit = define(
    "audit",
    Index("audit_by_time", "at"),
    id=serial(),
    at=Double,
    actor=Text,
    address=Column(Text),
    action=Text,
    subject=Column(Text),
    detail=Json,
)


class Entry:
    """Make it while serving the request. Call it with the transaction, or add it to a batch's `writes`."""

    def __init__(self, caller: Caller, action: str, subject: object = None, **detail: object) -> None:
        self._detail = detail
        self._action = action
        self._subject = None if subject is None else str(subject)
        self._user = caller.name
        self._address = origin.get()

    def add_to(self, batch: Batch, **detail: object) -> None:
        self._detail = detail
        batch.additions.writes.append(self)

    def __call__(self, connection: Connection) -> None:
        row = {
            "address": self._address,
            "action": self._action,
            "subject": self._subject,
            "detail": self._detail,
        }
        connection.execute(audit.insert(), {**row, "at": time.time(), "actor": self._user})
        logs.event("audit", user=self._user, **row)


def of_job(caller: Caller, action: str, row: RowMapping) -> list[Entry]:
    """What anyone does to their own job is not an admin's change."""
    return (
        [] if caller.name == row["owner"] else [Entry(caller, f"job.{action}", row["id"], owner=row["owner"])]
    )


def list_entries(
    connection: Connection, window: Window, user: str | None, action: str | None, subject: str | None
) -> Page[AuditEntry]:
    query = select(
        audit.c.actor.label("user"), *audit.c["id", "at", "address", "action", "subject", "detail"]
    )
    if user:
        query = query.where(audit.c.actor == user)
    if action:
        kind = func.substr(audit.c.action, 1, len(action) + 1)
        query = query.where((audit.c.action == action) | (kind == f"{action}."))
    if subject:
        query = query.where(audit.c.subject.in_((subject, f"root.{subject}")))
    rows, cursor = window.read(connection, query, audit.c.id, newest_first=True)
    return {"items": [cast(AuditEntry, {**row, "at": timestamp(row["at"])}) for row in rows], "next": cursor}
