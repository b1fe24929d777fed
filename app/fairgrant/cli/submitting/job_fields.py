"""The job that the options of `submit` and `run` describe."""

import os
from typing import Any

import click

from fairgrant.api import placeholders
from fairgrant.cli.shared.options import split_names
from fairgrant.cli.submitting import sweeps
from fairgrant.client.errors import Refused
from fairgrant.client.submitter import looks_secret

Fields = dict[str, Any]

_OF_THE_JOB = ("name", "queue", "priority", "held", "after_jobs", "after_outcomes", "webhook", "inherit_env")
_AFTER = ("after_job", "after_end", "after_failure")
_SWEEPS = ("count", "items", "grid")
_OF_OUTPUTS = ("skip_existing", "overwrite")
_MERGED = ("resources", "require", "env", "speculate")
# Every other option is the field of its name, as it was given.
_READ_HERE = ("command", "is_script", "file", "sbatch", "dry_run", "cwd", "each", "each_line", "grid")
_GATHERED = ("cpu", "memory", "gpu", "resource", "require", "prefer", "exclude", "env")
_NOT_AS_GIVEN = (*_READ_HERE, *_GATHERED, *_AFTER)


def job_fields(options: Fields) -> Fields:
    """The arguments of Client.submit."""
    if options["file"] is None and not options["command"]:
        raise click.UsageError("nothing to run; give a command after --, a Slurm script, or --file")
    if not options["is_script"]:
        if options["sbatch"]:
            raise click.UsageError("--sbatch is for a Slurm script, and none is given; name one")
        return _fields(options)
    if options["file"] is not None:
        raise click.UsageError("give a Slurm script or --file, not both; put -- before a command")
    from fairgrant.client.scripts import script_fields

    path, *arguments = options["command"]
    return script_fields(path, arguments, "\n".join(options["sbatch"]), _fields(options))


def _fields(options: Fields) -> Fields:
    """The job file, if any, under the other options."""
    job = {} if options["file"] is None else sweeps.read_job_file(options["file"])
    given = _given(options)
    if options["cwd"] is not None:
        given["cwd"] = options["cwd"]
    folder = given.get("cwd", job.get("cwd"))
    given |= _sweep(options, os.path.expanduser(folder) if isinstance(folder, str) else os.curdir)
    job |= {name: given.pop(name) for name in _OF_THE_JOB if name in given}
    stages = job.get("stages")
    if not (stages and isinstance(stages, list) and all(isinstance(stage, dict) for stage in stages)):
        return _overridden(job, given)
    if len(stages) == 1:
        return {**job, "stages": [_overridden(stages[0], given)]}
    return {**job, "stages": _each_overridden(stages, given)}


def _given(options: Fields) -> Fields:
    plain = [name for name in options if name not in _NOT_AS_GIVEN and not name.startswith("speculate")]
    given = {name: options[name] for name in plain if options[name] is not None}
    amounts = {name: options[name] for name in ("cpu", "memory", "gpu") if options[name] is not None}
    collections = {
        "command": list(options["command"]),
        "after_jobs": list(options["after_job"]),
        "after_outcomes": _outcomes(options),
        "resources": dict(options["resource"]) | amounts,
        "require": dict(options["require"]),
        "prefer": split_names(options["prefer"]),
        "exclude": split_names(options["exclude"]),
        "env": dict(map(_variable, options["env"])),
    }
    given |= {name: value for name, value in collections.items() if value}
    settings = {
        name.removeprefix("speculate_"): value
        for name, value in options.items()
        if name.startswith("speculate_") and value is not None
    }
    if settings and options["speculate"] is False:
        raise click.UsageError("--no-speculate contradicts the other --speculate options; drop one")
    if settings or options["speculate"] is not None:
        given["speculate"] = settings or options["speculate"]
    return given


def _outcomes(options: Fields) -> dict[str, str]:
    named = [job for name in _AFTER for job in set(options[name])]
    if len(named) > len(set(named)):
        raise click.UsageError("name a job in only one of --after-job, --after-end and --after-failure")
    wanted = (("after_end", "any"), ("after_failure", "failure"))
    return {str(job): outcome for name, outcome in wanted for job in options[name]}


def _variable(text: str) -> tuple[str, str | None]:
    """With None, the value travels as it is and unseen, among the submitter's variables."""
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise Refused(f"--env: {name!r} is not set here; give it a value, like {name}=1")
    if not equals:
        value = os.environ[name]
    return name, value if equals or not ("{" in value or looks_secret(name, value)) else None


def _sweep(options: Fields, folder: str) -> Fields:
    named = [name for name in ("count", "each", "each_line", "grid") if options[name] not in (None, ())]
    if len(named) > 1:
        raise click.UsageError(f"give only one of --{' and --'.join(named)}".replace("_", "-"))
    if options["each"]:
        return {"items": sweeps.matching_paths(options["each"], folder)}
    if options["each_line"] is not None:
        return {"items": sweeps.lines_of(options["each_line"])}
    return {"grid": sweeps.grid_of(options["grid"])} if options["grid"] else {}


def _overridden(stage: Fields, given: Fields) -> Fields:
    if given.keys() & _SWEEPS:
        stage = {name: value for name, value in stage.items() if name not in _SWEEPS}
    merged = stage | given
    for name in _MERGED:
        if isinstance(stage.get(name), dict) and given.get(name):
            merged[name] = stage[name] | ({} if given[name] is True else given[name])
    return merged


def _each_overridden(stages: list[Fields], given: Fields) -> list[Fields]:
    """Options apply to every stage, but those of sweeps or outputs only to stages that have them."""
    for name in given.keys() & {"command", "output"}:
        raise Refused(f"{name}: the job file has several stages; set this there, in the stage that it is for")
    for name in given.keys() & {*_SWEEPS, *_OF_OUTPUTS}:
        if not any(_takes(stage, name) for stage in stages):
            raise Refused(f"{name}: no stage of the job file has a use for this; set it in the file")
    return [
        _overridden(stage, {name: value for name, value in given.items() if _takes(stage, name)})
        for stage in stages
    ]


def _takes(stage: Fields, name: str) -> bool:
    if name == "items" and uses_items(stage):
        return True
    if name in _OF_OUTPUTS:
        return "output" in stage
    return name not in _SWEEPS or name in stage


def uses_items(stage: Fields) -> bool:
    command = stage.get("command")
    words = [str(word) for word in command] if isinstance(command, list) else []
    words += map(str, stage["env"].values()) if isinstance(stage.get("env"), dict) else ()
    return bool(placeholders.names_in(words) & {"item", "stem"})
