"""The settings, and the audit of admins' changes."""

from typing import Annotated

from fastapi import APIRouter, Query

from fairgrant.api.features.operations import AuditEntry, SettingsInfo
from fairgrant.api.features.settings import SettingsChange
from fairgrant.api.fields import Title
from fairgrant.api.views import Page
from fairgrant.server.auth.audit import list_entries
from fairgrant.server.http.parameters import Admin, NameFilter, Paged, Person
from fairgrant.server.parts import Use
from fairgrant.server.settings import Settings
from fairgrant.server.sql import Sql

router = APIRouter(tags=["operations"])


@router.get("/settings")
async def get_settings(settings: Use[Settings], caller: Person) -> SettingsInfo:
    """Retention, users' limits and the hosts for webhooks."""
    return settings.current


@router.patch("/settings")
async def change_settings(settings: Use[Settings], caller: Admin, change: SettingsChange) -> SettingsInfo:
    """Change the settings that are named, with effect at once."""
    return await settings.change(caller, change)


@router.get("/audit")
async def list_audit(
    sql: Use[Sql],
    caller: Admin,
    window: Paged,
    user: NameFilter = None,
    action: Annotated[Title | None, Query(description="Like queue.set, or queue for all of them.")] = None,
    subject: Annotated[Title | None, Query()] = None,
) -> Page[AuditEntry]:
    """What admins have changed, newest first."""
    return await sql.read(list_entries, window, user, action, subject)
