"""The settings that admins change while the server runs."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from fairgrant.api.features.operations import SettingsInfo
from fairgrant.api.features.settings import SettingsChange
from fairgrant.server.auth import audit
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.loop import Batch, Loop
from fairgrant.store import settings as stored
from fairgrant.store.database import Database

DEFAULTS: SettingsInfo = {
    "keep_jobs": None,
    "keep_logs": None,
    "keep_audit": None,
    "max_waiting_jobs": {"*": 100_000},
    "max_stored_bytes": {"*": 100 * 2**30},
    "webhook_hosts": [],
}


class Settings:
    def __init__(self, database: Database, loop: Loop) -> None:
        self._database = database
        self._loop = loop
        self._written: dict[str, Any] = {}
        self._changing = asyncio.Lock()
        self.current = DEFAULTS
        self.on_change: list[Callable[[], None]] = []
        loop.on_load.append(self._load)

    def _load(self) -> None:
        with self._database.engine.connect() as connection:
            self._adopt(stored.get(connection, stored.ADMINS) or {})

    def _adopt(self, written: dict[str, Any]) -> None:
        self._written, self.current = written, _in_force(written)

    async def change(self, caller: Caller, change: SettingsChange) -> SettingsInfo:
        async with self._changing:
            written = _changed(self._written, change)
            old: dict[str, Any] = dict(self.current)
            new = {name: value for name, value in _in_force(written).items() if value != old[name]}
            entry = audit.Entry(caller, "settings.set", before={name: old[name] for name in new}, after=new)

            def apply(batch: Batch) -> None:
                batch.additions.writes += [lambda each: stored.put(each, stored.ADMINS, written), entry]

            if written != self._written:
                await self._loop.change_and_read(apply, lambda *_: self._adopt(written))
        for notify in self.on_change:
            notify()
        return self.current


def _in_force(written: dict[str, Any]) -> SettingsInfo:
    settings: dict[str, Any] = {**DEFAULTS, **written}
    for name, default in DEFAULTS.items():
        if isinstance(default, dict):
            settings[name] = default | settings[name]
    return cast(SettingsInfo, settings)


def _changed(written: dict[str, Any], change: SettingsChange) -> dict[str, Any]:
    merged = dict(written)
    for name, value in change.model_dump(exclude_unset=True).items():
        if isinstance(value, dict):
            entries = {**written.get(name, {}), **value}
            value = {user: limit for user, limit in sorted(entries.items()) if limit is not None}
        merged[name] = sorted(set(value)) if isinstance(value, list) else value
    return {name: value for name, value in merged.items() if value}
