"""The TOML form of a configuration."""

import re
import tomllib
from collections.abc import Mapping
from datetime import time
from typing import Any

import tomli_w

from fairgrant.api import limits, units
from fairgrant.api.queues import Configuration, QueueSettings, full_path
from fairgrant.api.text import decode
from fairgrant.api.views import QueueStatus
from fairgrant.queuefiles._files import FilePath, build_configuration, plain, read_bytes, within

AMOUNT_SETTINGS = ("min", "max", "max_task", "child_max")
_DURATION_SETTINGS = ("preempt_after", "half_life")
_KEY_PARTS = 64
_TABLES = 100_000
# tomllib takes quadratic time over a key with very many dots.
_LONG_KEY = re.compile(
    rf"""(?:^|[\[{{,])[ \t]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.){{0,2100}}+"|'[^'\n]{{0,2100}}+')"""
    rf"[ \t]*+\.[ \t]*+){{{_KEY_PARTS}}}",
    re.MULTILINE,
)


def read_toml(path: FilePath) -> dict[str, Any]:
    """A checked configuration, ready for `Client.apply_configuration`. Raises QueueFileError."""
    with within(path):
        document = _parse(decode(read_bytes(path)))
        if not document:
            raise ValueError("is empty; to remove every queue, give a file with just [queues.root]")
        tables = document.pop("queues", {})
        if not isinstance(tables, dict):
            raise ValueError("queues: give each queue a table of its own, like [queues.bio]")
        queues: dict[str, dict[str, Any]] = {}
        for name, table in tables.items():
            _collect(name, table, queues)
        return plain(build_configuration(queues, document))


def to_toml(configuration: Mapping[str, Any]) -> str:
    """Every queue, with the settings that differ from the defaults."""
    document = Configuration.model_validate(dict(configuration)).model_dump(exclude_defaults=True)
    queues = {"root": {}} | document.pop("queues", {})
    ordered = sorted(queues, key=lambda path: path.split("."))
    return tomli_w.dumps(document | {"queues": {path: spelt(queues[path]) for path in ordered}})


def spelt(settings: dict[str, Any]) -> dict[str, Any]:
    """The same settings with sizes and durations in units, losing nothing."""
    result = dict(settings)
    for key, value in settings.items():
        if key in AMOUNT_SETTINGS and isinstance((value or {}).get("memory"), int):
            result[key] = value | {"memory": _exact_size(value["memory"])}
        elif key in _DURATION_SETTINGS and value is not None:
            text = units.format_duration(value)
            result[key] = text if units.parse_duration(text) == value else value
    return result


def check_memory_units(settings: dict[str, Any]) -> None:
    """A small bare number is almost surely meant as megabytes, and as bytes would shut the queue."""
    for key in AMOUNT_SETTINGS:
        amounts = settings.get(key)
        for name, size in amounts.items() if isinstance(amounts, dict) else ():
            bare = name.lower() == "memory" and re.fullmatch(r"\d{1,7}(\.\d*)?", str(size).strip())
            if bare and 0 < float(size) < limits.MIB:
                raise ValueError(f"{key}: memory: {size} would be bytes; give a unit, like 512M or 4G")


def _exact_size(size: int) -> str | int:
    power = max(power for power in range(6) if size % 1024**power == 0)
    return f"{size // 1024**power}{'BKMGTP'[power]}" if size else 0


def _parse(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("<"):
        raise ValueError("is XML, not TOML; read an allocation file with `fairgrant queues import`")
    if text.count("\n[") > _TABLES:
        raise ValueError(f"has more tables than the limit of {_TABLES:,}")
    if _LONG_KEY.search(text):
        raise ValueError(f"a key has more than {_KEY_PARTS} parts; queues nest {limits.QUEUE_DEPTH} deep")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"is not valid TOML: {error}") from None
    except RecursionError:
        raise ValueError("its arrays or tables are nested too deeply; check its brackets") from None


def _collect(name: str, table: object, queues: dict[str, dict[str, Any]]) -> None:
    """[queues.a.b] and [queues."a.b"] are the same queue: a table that is not a setting is a child."""
    path = full_path(name)
    with within(f"queue {path}"):
        if not isinstance(table, dict):
            raise ValueError("settings belong in a queue's table, like [queues.bio] and then weight = 2")
        children = {
            key: value
            for key, value in table.items()
            if isinstance(value, dict) and key not in QueueSettings.model_fields and not _is_amounts(value)
        }
        settings = {key: value for key, value in table.items() if key not in children}
        if read_only := settings.keys() & QueueStatus.__annotations__:
            raise ValueError(f"{min(read_only)}: this is reported by the server and cannot be set; remove it")
        if settings and queues.get(path):
            raise ValueError("it has two tables; put its settings in one")
        check_memory_units(settings)
        for key in settings.keys() & AMOUNT_SETTINGS:
            if isinstance(table[key], dict) and (stray := table[key].keys() & QueueSettings.model_fields):
                raise ValueError(f"{min(stray)} would be a resource of {key}; move it above that table")
    for key in _DURATION_SETTINGS:
        # Without quotes, TOML reads 01:30:00 as a time of day.
        if isinstance(settings.get(key), time):
            settings[key] = settings[key].isoformat()
    queues[path] = settings or queues.get(path, {})
    for key, child in children.items():
        _collect(f"{path}.{key}", child, queues)


def _is_amounts(table: dict[str, Any]) -> bool:
    """So that a misspelt `max` is reported as such, not as a child queue with odd settings."""
    return any(not isinstance(table.get(resource, {}), dict) for resource in ("cpu", "memory", "gpu"))
