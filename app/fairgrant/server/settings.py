"""The settings that admins change while the server runs."""

from typing import Any, cast

from fairgrant.api.features.operations import SettingsInfo
from fairgrant.api.features.settings import SettingsChange

DEFAULTS: SettingsInfo = {
    "keep_jobs": None,
    "keep_logs": None,
    "keep_audit": None,
    "max_waiting_jobs": {"*": 100_000},
    "max_stored_bytes": {"*": 100 * 2**30},
    "webhook_hosts": [],
}


def in_force(written: dict[str, Any]) -> SettingsInfo:
    settings: dict[str, Any] = {**DEFAULTS, **written}
    for name, default in DEFAULTS.items():
        if isinstance(default, dict):
            settings[name] = default | settings[name]
    return cast(SettingsInfo, settings)


def changed(written: dict[str, Any], change: SettingsChange) -> dict[str, Any]:
    merged = dict(written)
    for name, value in change.model_dump(exclude_unset=True).items():
        if isinstance(value, dict):
            entries = {**written.get(name, {}), **value}
            value = {user: limit for user, limit in sorted(entries.items()) if limit is not None}
        merged[name] = sorted(set(value)) if isinstance(value, list) else value
    return {name: value for name, value in merged.items() if value}
