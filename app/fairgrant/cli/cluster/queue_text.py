"""Queues, and changes to them, as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fairgrant.api import units
from fairgrant.cli.shared.output import counted, print_table, say

if TYPE_CHECKING:
    from fairgrant.api.views import ConfigurationChange, QueueInfo

_HEADINGS = ("QUEUE", "WEIGHT", "POLICY", "MIN", "MAX", "USED", "DEMAND", "FAIR SHARE", "RUNNING", "WAITING")
_DURATIONS = ("preempt_after", "half_life")
_INHERITED = ("preempt_after", "preempt_threshold", "half_life", "backfill")
# These bind a queue whatever its own setting says.
_LIMITS = ("max", "max_task", "max_running_jobs", "max_running_jobs_per_user")
_CUMULATIVE = (*_LIMITS, "protected", "submitters", "admins")


def _amounts(amounts: Mapping[str, Any], *, zeros: bool = True) -> str:
    """As `--min` and `--max` take them."""
    return ",".join(
        f"{name}={units.format_amount(name, amount).replace(' ', '')}"
        for name, amount in amounts.items()
        if amount or zeros
    )


def print_tree(queues: Sequence[QueueInfo]) -> None:
    rows = [
        [
            units.format_queue(queue["path"]),
            f"{queue['weight']:g}",
            queue["policy"],
            _amounts(queue["min"]),
            _amounts(queue["max"]),
            _amounts(queue["used"], zeros=False),
            _amounts(queue["demand"], zeros=False),
            _amounts(queue["fair_share"], zeros=False),
            queue["running_jobs"],
            queue["waiting_jobs"],
            "yes" if queue["starved_since"] else None,
        ]
        for queue in queues
    ]
    print_table(
        (*_HEADINGS, "STARVED"),
        rows,
        right=("WEIGHT", "RUNNING", "WAITING"),
        wrap=("QUEUE", "MIN", "MAX", "USED", "DEMAND", "FAIR SHARE"),
        optional=("POLICY", "DEMAND", "MIN", "MAX", "STARVED"),
    )


def print_queue(queue: QueueInfo, above: Sequence[Mapping[str, Any]]) -> None:
    """Each setting, with what the queues above add to it. They come nearest first."""
    fields: dict[str, Any] = {"path": None, **queue}
    for user, used in fields.pop("used_by_user").items():
        fields[f"used by {user}"] = used
    width = max(map(len, fields))
    for key, value in fields.items():
        theirs = [f"{_value(key, each[key])} (from {each['path']})" for each in above if _is_set(each, key)]
        if key not in _CUMULATIVE:
            theirs = theirs[:1] if key in _INHERITED and value is None else []
        own = [_value(key, value, unset="-")] if _is_set(queue, key) or not theirs else []
        say(f"{key:{width}}  {'; '.join(own + theirs)}")


def _is_set(queue: Mapping[str, Any], key: str) -> bool:
    value = queue.get(key)
    return value is not False and value not in (None, {}) and (value != [] or key == "submitters")


def _value(key: str, value: Any, unset: str = "(default)") -> str:
    if key == "submitters" and not value:
        return "(no list)" if value is None else "(nobody more)"
    if value in (None, {}, []):
        return unset
    if key == "placement":
        return "; ".join(map(_rule, value))
    if key == "max_running_jobs_by_user":
        return ",".join(f"{user}={count}" for user, count in value.items())
    if key in _DURATIONS:
        return units.format_duration(value)
    if isinstance(value, dict):
        return _amounts(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:g}"
    return ",".join(value) if isinstance(value, list) else str(value)


def _rule(rule: Mapping[str, Any]) -> str:
    words = [rule["rule"], rule.get("queue"), rule.get("create") and "(create)"]
    return " ".join(filter(None, [*words, rule.get("under") and f"under {_rule(rule['under'])}"]))


def difference(changes: Sequence[ConfigurationChange]) -> Iterator[str]:
    """Removals come last, so that they are still on the screen after a long difference."""
    for change in sorted(changes, key=lambda change: change["action"] == "remove" and bool(change["queue"])):
        action, before, after = change["action"], change["before"], change["after"]
        if change["queue"] and action == "remove":
            yield f"- {change['queue']} (removed)"
        elif change["queue"] and action == "add":
            yield f"+ {change['queue']}"
            yield from (f"    {key}: {_value(key, value)}" for key, value in after.items())
        else:
            yield f"~ {change['queue'] or 'all queues'}"
            for key in {**before, **after}:
                old, new = _value(key, before.get(key)), _value(key, after.get(key))
                # Rounded for reading, two close values can look alike.
                yield f"    {key}: " + (
                    f"{old} -> {new}" if old != new else f"{before.get(key)} -> {after.get(key)}"
                )


def summary(changes: Sequence[ConfigurationChange], dry_run: bool) -> str:
    if not changes:
        return "No changes."
    counts: Counter[str] = Counter(change["action"] for change in changes if change["queue"])
    verbs = {"add": "added", "change": "changed", "remove": "removed"}
    parts = [f"{counted(counts[action], 'queue')} {verb}" for action, verb in verbs.items() if counts[action]]
    if counts.total() < len(changes):
        parts.append("placement rules or users' limits changed")
    return f"Dry run, nothing applied: {', '.join(parts)}." if dry_run else f"Applied: {', '.join(parts)}."
