"""Submitting a job from a form, a job file or a Slurm script, and cloning one."""

import hashlib
import json
import secrets
import shlex
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

import tomli_w
from fastapi import APIRouter, Query, Response
from pydantic import ValidationError

from fairgrant.api import job_files, limits
from fairgrant.api.jobs import JobSpec
from fairgrant.api.stages import Speculation, StageFields
from fairgrant.core import queries
from fairgrant.core.model import Cluster
from fairgrant.dashboard import fields, formats
from fairgrant.dashboard.visit import Visit, Visitor, Word
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.http.parameters import LARGEST_ID, JobId
from fairgrant.server.problems import Problem, validated
from fairgrant.server.routes.jobs import get_job, get_spec
from fairgrant.server.routes.submit import submit_job
from fairgrant.store import environments

router = APIRouter()


def _command(text: str) -> list[str]:
    if len(text) > limits.ARGUMENT_BYTES:
        raise ValueError("this is longer than the 128 KiB that the form takes; use a job file")
    try:
        return shlex.split(text.replace("\\\n", "").strip())
    except ValueError:
        raise ValueError("a quote is never closed, or a backslash ends the line") from None


_RESOURCES = {"cpu": fields.NUMBER, "memory": fields.SIZE, "gpu": fields.NUMBER}
_KINDS = {
    "command": fields.Kind(_command, shlex.join),
    "name": fields.TEXT,
    "queue": fields.Kind(str.strip, formats.short),
    "count": fields.WHOLE,
    "items": fields.LINES,
    **_RESOURCES,
    "resources": fields.PAIRS,
    "require": fields.PAIRS,
    "time_limit": fields.DURATION,
    "retries": fields.WHOLE,
    "priority": fields.WHOLE,
    "max_running": fields.WHOLE,
    "cwd": fields.TEXT,
    "output": fields.TEXT,
    "overwrite": fields.FLAG,
    "env": fields.PAIR_LINES,
    "speculate": fields.FLAG,
    "gang": fields.FLAG,
    "per_node": fields.WHOLE,
    "tracker": fields.TEXT,
    "held": fields.FLAG,
    "webhook": fields.TEXT,
}
_SCRIPT_KINDS = {
    "arguments": _KINDS["command"],
    "sbatch": fields.TEXT,
    "folder": fields.TEXT,
    **{name: _KINDS[name] for name in ("name", "queue", "env")},
}
_DEFAULTS = StageFields().model_dump() | {"priority": 0, "after_jobs": [], "after": [], "count": 1}
_EDITABLE_BYTES = limits.MIB

Cloned = Annotated[int | None, Query(ge=0, le=LARGEST_ID)]


def _queues(cluster: Cluster, caller: Caller) -> list[str]:
    usable = (queue for queue in cluster.root.walk() if queue.is_leaf and queries.may_submit(caller, queue))
    return [formats.short(queue.path) for queue in islice(usable, 1000)]


@router.get("/jobs/new")
async def new_job(visit: Visitor, clone: Cloned = None, queue: Word = "", mode: Word = "") -> Response:
    visit.form = {mode: ""} if mode in ("file", "script") else {"queue": queue}
    if clone is not None:
        spec = _trimmed(await visit.call(get_spec, clone))
        if len(json.dumps(spec)) > _EDITABLE_BYTES:
            return await visit.page(
                "work/clone.html",
                clone=clone,
                nonce=secrets.token_hex(8),
                lacks_environment=await _lacks_environment(visit, clone),
            )
        as_fields = _as_script_form if "script" in spec else _as_form
        visit.form = (mode != "file" and as_fields(spec)) or {"file": tomli_w.dumps(spec)}
    return await _form(visit, clone)


@router.post("/jobs/new")
async def submit(visit: Visitor, clone: Cloned = None) -> Response:
    try:
        if "file" in visit.form:
            return await _send(visit, _from_file(visit.form["file"]), clone)
        return await _send(visit, (_from_script if "script" in visit.form else _from_form)(visit.form), clone)
    except Problem as problem:
        return await _form(visit, clone, problem)


@router.post("/jobs/{job_id}/clone")
async def submit_unchanged(visit: Visitor, job_id: JobId) -> Response:
    return await _send(visit, await visit.call(get_spec, job_id), job_id)


async def _lacks_environment(visit: Visit, clone: int | None) -> bool:
    """Whether the cloned job had variables of its submitter's that the new one cannot have."""
    if clone is None:
        return False
    job = await visit.call(get_job, clone)
    taken = job["submitter"]
    return bool(taken and taken["variables"] and (taken["erased"] or job["owner"] != visit.caller.name))


async def _send(visit: Visit, body: dict[str, Any], clone: int | None) -> Response:
    if clone is not None and (await visit.call(get_job, clone))["owner"] == visit.caller.name:
        body = {"submitter": await visit.read(environments.submitter_of, clone), **body}
    spec = validated(JobSpec, body)
    # A double click makes one job, while going back and changing the form makes another.
    key = hashlib.sha256(repr(visit.form).encode()).hexdigest() if visit.form.get("nonce") else None
    job = await visit.call(submit_job, spec, key)
    return visit.go(visit.url("jobs", job["id"]))


async def _form(visit: Visit, clone: int | None, problem: Problem | None = None) -> Response:
    return await visit.form_page(
        "work/submit.html",
        problem,
        lacks_environment=await _lacks_environment(visit, clone),
        queues=await visit.look(_queues, visit.caller),
        nonce=visit.form.get("nonce") or secrets.token_hex(8),
    )


def _from_file(text: str) -> dict[str, Any]:
    try:
        body: dict[str, Any] = json.loads(text) if text.lstrip().startswith("{") else job_files.parse(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise Problem.invalid(("file", f"this is not valid JSON: {error}")) from None
    except ValueError as error:
        raise Problem.invalid(("file", str(error))) from None
    return body


def _from_form(form: dict[str, str]) -> dict[str, Any]:
    body = fields.read(_KINDS, form)
    if resources := body.pop("resources", {}) | {name: body.pop(name) for name in _RESOURCES if name in body}:
        body["resources"] = resources
    return body


def _from_script(form: dict[str, str]) -> dict[str, Any]:
    body = fields.read(_SCRIPT_KINDS, form)
    script = {"text": form["script"], **{name: body.pop(name, "") for name in ("sbatch", "folder")}}
    if script["folder"][:1] not in ("", "/"):
        raise Problem.invalid(("folder", "this is relative; give an absolute path"))
    command = ["script", *body.pop("arguments", [])]
    return body | {"script": script, "command": command}


def _as_script_form(spec: dict[str, Any]) -> dict[str, str] | None:
    """Only if nothing overrode the directives, so that editing one has its effect."""
    script, job = spec["script"], JobSpec.model_validate(spec)
    form = {"script": script["text"]} | fields.write(
        _SCRIPT_KINDS, spec | script | {"arguments": spec["command"][1:]}
    )
    if script["sbatch"].count("\n") or "\r" in "".join(form.values()):
        return None
    with suppress(Problem, ValidationError):
        body = _from_script(form) | {"script": script, "command": spec["command"], "queue": spec["queue"]}
        if _gist(JobSpec.model_validate(body)) == _gist(job):
            return form
    return None


def _gist(spec: JobSpec) -> list[object]:
    stage = spec.stages[0]
    return [spec.priority, spec.after_jobs, spec.webhook, stage.size, stage.model_dump(exclude={"count"})]


def _trimmed(spec: dict[str, Any]) -> dict[str, Any]:
    """Without defaults, and with a lone stage's fields at the top."""

    def given(values: dict[str, Any]) -> dict[str, Any]:
        kept = {
            key: value for key, value in values.items() if key not in _DEFAULTS or value != _DEFAULTS[key]
        }
        if rules := kept.get("speculate"):
            kept["speculate"] = Speculation.model_validate(rules).model_dump(exclude_defaults=True) or True
        return kept

    job, stages = given(spec), [given(stage) for stage in spec["stages"]]
    if len(stages) > 1 or stages[0]["name"] != "main":
        return job | {"stages": stages}
    del job["stages"], stages[0]["name"]
    return job | stages[0]


def _as_form(spec: dict[str, Any]) -> dict[str, str] | None:
    """The form's fields, if they would give exactly this job again."""
    resources = spec.get("resources", {})
    others = {name: amount for name, amount in resources.items() if name not in _RESOURCES}
    form = fields.write(
        _KINDS, spec | {name: resources.get(name) for name in _RESOURCES} | {"resources": others}
    )
    # A browser rewrites carriage returns, and drops line ends from a field of one line.
    if any(
        "\r" in text or ("\n" in text and name not in ("command", "items", "env"))
        for name, text in form.items()
    ):
        return None
    with suppress(Problem, ValidationError):
        if JobSpec.model_validate(_from_form(form) | {"queue": spec["queue"]}) == JobSpec.model_validate(
            spec
        ):
            return form
    return None
