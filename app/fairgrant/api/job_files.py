"""Job files in TOML, for the command line and the dashboard."""

import re
import tomllib
from typing import Any

# The tables that take any key, and so would swallow a field that is typed below them.
_OPEN_TABLE = re.compile(
    r"^[ \t]*\[[ \t]*(?:stages[ \t]*\.[ \t]*)?(resources|env|require|grid)[ \t]*\]", re.MULTILINE
)
_LIST_FIELDS = ("command", "prefer", "exclude", "after", "after_jobs")


def parse(text: str) -> dict[str, Any]:
    """Raises ValueError with the remedy."""
    try:
        job = tomllib.loads(text)
    except ValueError as error:
        raise ValueError(f"this is not valid TOML: {error}") from None
    except RecursionError:
        raise ValueError("this is nested too deeply, so it is not valid TOML; check its brackets") from None
    stages = job.get("stages")
    for table in sorted(set(_OPEN_TABLE.findall(text))):
        for stage in (job, *(stages if isinstance(stages, list) else ())):
            if isinstance(stage, dict) and isinstance(stage.get(table), dict):
                _refuse_fields(table, stage[table])
    return job


def _refuse_fields(table: str, entries: dict[str, Any]) -> None:
    from fairgrant.api.jobs import JobSpec, StageSpec  # Pydantic is slow to import.

    for key, value in entries.items():
        name = (key.lower() if table == "resources" else key).replace("-", "_")
        if table == "grid" and isinstance(value, list) and name not in _LIST_FIELDS:
            continue
        is_amount = table == "env" and name in ("cpu", "memory", "gpu")
        if is_amount or name in JobSpec.model_fields or name in StageSpec.model_fields:
            place = "below [resources]" if is_amount else "above the tables of its job or stage"
            raise ValueError(
                f"{key} stands below [{table}], so it would be part of that; move it {place}. "
                f"If it does belong there, write the table on one line, like {table} = {{ {key} = ... }}"
            )
