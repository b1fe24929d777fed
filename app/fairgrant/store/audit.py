"""The record of what admins have changed."""

from sqlalchemy import Column, Connection, Double, Index, Table, Text, func, select

from fairgrant.api.features.operations import AuditEntry
from fairgrant.api.views import Page
from fairgrant.store.paging import Window
from fairgrant.store.tables import Id, Json, metadata
from fairgrant.store.views import timestamp

audit = Table(
    "audit",
    metadata,
    Column("id", Id, primary_key=True),
    Column("at", Double, nullable=False),
    Column("actor", Text, nullable=False),
    Column("address", Text),
    Column("action", Text, nullable=False),
    Column("subject", Text),
    Column("detail", Json, nullable=False),
    Index("audit_by_time", "at"),
    sqlite_autoincrement=True,
)


def list_entries(
    connection: Connection, window: Window, user: str | None, action: str | None, subject: str | None
) -> Page[AuditEntry]:
    query = select(audit)
    if user:
        query = query.where(audit.c.actor == user)
    if action:
        kind = func.substr(audit.c.action, 1, len(action) + 1)
        query = query.where((audit.c.action == action) | (kind == f"{action}."))
    if subject:
        query = query.where(audit.c.subject.in_((subject, f"root.{subject}")))
    rows, cursor = window.read(connection, query, audit.c.id, newest_first=True)
    entries: list[AuditEntry] = [
        {
            "id": row["id"],
            "at": timestamp(row["at"]),
            "user": row["actor"],
            "address": row["address"],
            "action": row["action"],
            "subject": row["subject"],
            "detail": row["detail"],
        }
        for row in rows
    ]
    return {"items": entries, "next": cursor}
