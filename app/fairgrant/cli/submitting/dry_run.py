"""`--dry-run`: a job checked as the server would check it, and its commands printed one by one."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from pydantic import ValidationError

from fairgrant.api import placeholders, wording
from fairgrant.api.features import scripts
from fairgrant.api.fields import describe_errors
from fairgrant.api.jobs import JobSpec, StageSpec
from fairgrant.api.units import format_duration, format_resources
from fairgrant.cli.shared.output import counted, note, printable
from fairgrant.cli.submitting import sweeps
from fairgrant.client.errors import Refused
from fairgrant.client.fields import placed, refuse_occupied_outputs
from fairgrant.client.submitter import with_submitter

_ANY_SHIPMENT = "0" * 64
_ASSIGNMENT = re.compile(r"\w+=")


def show(fields: dict[str, Any], file: str | None, as_json: bool) -> None:
    spec = _checked(fields, file)
    script = spec.stages[0].script
    directives = script and script.directives()
    warnings = scripts.warnings(spec, directives) if directives else []
    spans = scripts.describe(spec, directives)["array"] if directives else []
    indexes = chain(*(range(*span) for span in spans), repeat(None))
    for warning in warnings:
        note(warning)
    write = sys.stdout.write
    if as_json:
        write(f'{{"job": {json.dumps(_summary(spec))},\n"warnings": {json.dumps(warnings)},\n"items": [')
    separator = "\n"
    for stage in spec.stages:
        if not as_json:
            note(_heading(spec, stage))
        for (task, command), index in zip(enumerate(_commands(stage)), indexes, strict=False):
            if as_json:
                item = {"stage": stage.name, "task": task, "command": command}
                write(separator + json.dumps(item if index is None else {**item, "array_index": index}))
                separator = ",\n"
            else:
                write(("" if index is None else f"SLURM_ARRAY_TASK_ID={index} ") + _line(command) + "\n")
        sys.stdout.flush()
    if as_json:
        write("\n]}\n")
    if spec.submitter and spec.submitter.env:
        note(f"The tasks would get {counted(len(spec.submitter.env), 'variable')} of yours.")
    if spec.submitter and spec.submitter.withheld:
        note(wording.withheld(spec.submitter.withheld))
    note("Nothing was submitted.")


def _checked(fields: dict[str, Any], file: str | None) -> JobSpec:
    body = {name: value for name, value in fields.items() if value is not None}
    cwd = fields.get("cwd", os.curdir)
    if isinstance(body.get("stages"), list) and body["stages"]:
        body.pop("cwd", None)
        common = {"ship": body.pop("ship")} if "ship" in body else {}
        body["stages"] = [_as_sent(common | it if isinstance(it, dict) else it, cwd) for it in body["stages"]]
    else:
        body = _as_sent(body, cwd)
    try:
        spec = JobSpec.model_validate(with_submitter(body))
        spec.check_outputs()
    except ValidationError as error:
        causes = (f"{field}: {text}" if field else text for field, text in describe_errors(error.errors()))
        raise Refused((f"{sweeps.source_name(file)}: " if file else "") + "; ".join(causes)) from None
    except ValueError as error:
        raise Refused(f"output: {error}") from None
    refuse_occupied_outputs(body)
    return spec


def _as_sent(stage: Any, cwd: object) -> Any:
    if isinstance(stage, dict) and stage.get("ship") is True:
        return {**stage, "ship": _ANY_SHIPMENT, "cwd": None}
    return placed(stage, cwd)


def _commands(stage: StageSpec) -> Iterator[list[str]]:
    """{output} is shown as the path that it is published at, since its private one is not yet known."""
    command = stage.command or []
    interpreter = stage.script.text.partition("\n")[0][2:].strip().split(maxsplit=1) if stage.script else []
    for task in range(stage.size):
        values = placeholders.task_values(task, stage.items[task] if stage.items else None, stage.grid)
        if stage.output:
            values["output"] = placeholders.expand(stage.output, values)
        yield interpreter + [placeholders.expand(word, values) if "{" in word else word for word in command]


def _line(command: Sequence[str]) -> str:
    """What a shell reads back as exactly these words, with nothing in it that a terminal would obey."""
    quoted = [shlex.quote(word) if word.isprintable() else _escaped(word) for word in command]
    if _ASSIGNMENT.match(quoted[0]):
        quoted[0] = f"'{quoted[0]}'"
    return " ".join(quoted)


def _escaped(word: str) -> str:
    def escape(character: str) -> str:
        if character in "\\'\n\t\r":
            return "\\" + {"\n": "n", "\t": "t", "\r": "r"}.get(character, character)
        is_safe = character.isprintable()
        return character if is_safe else "".join(f"\\x{byte:02x}" for byte in character.encode())

    return "$'" + "".join(map(escape, word)) + "'"


def _heading(spec: JobSpec, stage: StageSpec) -> str:
    facts = [
        f"{counted(stage.size, 'task')} of {format_resources(stage.resources)}",
        stage.time_limit and f"for up to {format_duration(stage.time_limit)}",
        stage.max_running and f"{stage.max_running:,} at once",
        stage.after and f"after {', '.join(stage.after)}",
        "in a shipped copy of the folder" if stage.ship else stage.cwd and f"in {stage.cwd}",
        stage.env and f"with {counted(len(stage.env), 'variable')}",
    ]
    name = f"Stage {stage.name}" if len(spec.stages) > 1 else spec.title
    return printable(f"{name}: {', '.join(fact for fact in facts if fact)}")


def _summary(spec: JobSpec) -> dict[str, Any]:
    """Variables are only named, since their values may be secret."""
    names = {"queue", "priority", "held", "after_jobs", "after_outcomes"}
    stages = [
        stage.model_dump(exclude={"items", "script"})
        | {"count": stage.size, "env": list(stage.env), "ship": bool(stage.ship)}
        for stage in spec.stages
    ]
    submitter = spec.submitter and spec.submitter.model_dump() | {"env": sorted(spec.submitter.env)}
    return {"name": spec.title, **spec.model_dump(include=names), "submitter": submitter, "stages": stages}
