"""The options of `submit` and `run`, and the job that they describe."""

import glob
import os
from typing import Any

import click

from fairgrant.cli import scripts, sweeps
from fairgrant.cli.options import DURATION, JOB, NUMBER, PAIR, SIZE, split_names
from fairgrant.client.errors import Refused
from fairgrant.protocol import placeholders

Fields = dict[str, Any]

_OF_THE_JOB = ("name", "queue", "priority", "held", "after_jobs", "after_outcomes", "webhook")
_SWEEPS = ("count", "items", "grid")
_MERGED = ("resources", "require", "env", "speculate")
_AS_GIVEN = (
    *("name", "queue", "priority", "held", "webhook", "count", "output", "skip_existing", "prefer_wait"),
    *("time_limit", "grace", "retries", "rerun", "max_running", "gang", "per_node"),
    *("rendezvous_timeout", "tracker", "tracker_python", "own_gpus", "ship"),
)


def _option(names: str, metavar: str | None, help: str, **settings: Any) -> click.Option:
    if not settings.get("multiple"):
        settings["default"] = None
    return click.Option(
        names.split(), metavar=metavar, help=help, is_flag=None if metavar else True, **settings
    )


def _sections() -> dict[str, list[click.Option]]:
    return {
        "The job": [
            _option("--file -f", "FILE", "A job file in TOML. Other options override it."),
            _option(
                "--sbatch",
                "OPTIONS",
                "For a Slurm script: sbatch's own, like '-a 1-9 -d afterok:7'.",
                multiple=True,
            ),
            _option("--dry-run", None, "Print the commands that would run, and submit nothing."),
            _option("--name", "NAME", "By default, the program's name."),
            _option("--queue -q", "QUEUE", "By default, the placement rules choose."),
            _option("--priority", "N", "Higher goes first among your jobs in the queue.", type=int),
            _option(
                "--after-job", "ID", "Wait for that job to succeed. Repeatable.", type=JOB, multiple=True
            ),
            _option(
                "--after-end", "ID", "Wait for it to end in any way. Repeatable.", type=JOB, multiple=True
            ),
            _option("--after-failure", "ID", "Start only if it fails. Repeatable.", type=JOB, multiple=True),
            _option("--hold held", None, "Start nothing until `fairgrant release`."),
            _option("--webhook", "URL", "Send a signed POST there when the job ends."),
        ],
        "Sweeps": [
            _option("--count", "N", "N tasks, each with its {index}.", type=int),
            _option(
                "--each", "GLOB", "A task for each path, as {item} and {stem}. Repeatable.", multiple=True
            ),
            _option("--each-line", "FILE", "A task for each line, as {item}. - is standard input."),
            _option(
                "--grid",
                "K=A,B",
                "A task for each combination, as {K}. Repeatable.",
                type=PAIR,
                multiple=True,
            ),
            _option("--max-running", "N", "Run no more than N tasks at once.", type=int),
            _option("--output", "PATH", "Publish each task's {output} here when it succeeds."),
            _option("--skip-existing", None, "Do not run tasks whose output exists."),
        ],
        "Gangs": [
            _option("--gang/--no-gang", None, "Start all the tasks at once, and have them end as one."),
            _option("--per-node", "N", "Members on each node; by default as many as fit.", type=int),
            _option(
                "--rendezvous-timeout", "DURATION", "For all members to arrive; 2m by default.", type=DURATION
            ),
            _option(
                "--tracker",
                "xgboost|federated",
                "Run XGBoost's tracker or federated server, and have a bare CommunicatorContext() use it.",
                type=click.Choice(["xgboost", "federated"], case_sensitive=False),
            ),
            _option("--tracker-python", "PATH", "Its interpreter; by default the command's, or python3."),
            _option("--own-gpus", None, "Show a member no GPU of the others on its node."),
        ],
        "What each task needs": [
            _option("--cpu", "N", "Cores; 1 by default.", type=NUMBER),
            _option("--memory", "SIZE", "Reserved and enforced, like 512M or 4G.", type=SIZE),
            _option("--gpu", "N", "Devices.", type=NUMBER),
            _option("--resource", "NAME=N", "Any other resource. Repeatable.", type=PAIR, multiple=True),
            _option(
                "--require", "K=V", "A label that the node must have. Repeatable.", type=PAIR, multiple=True
            ),
            _option("--prefer", "NODE,...", "Nodes to wait a little for.", multiple=True),
            _option("--prefer-wait", "DURATION", "How long to wait for them; 3s by default.", type=DURATION),
            _option("--exclude", "NODE,...", "Nodes never to use.", multiple=True),
        ],
        "How each task runs": [
            _option("--env -e", "K[=V]", "Set a variable, or pass on yours. Repeatable.", multiple=True),
            _option("--cwd", "DIR", "By default, the current folder."),
            _option("--ship/--no-ship", None, "Send that folder along, for nodes that do not share it."),
            _option("--time-limit", "DURATION", "For each attempt, like 90s or 1h30m.", type=DURATION),
            _option("--grace", "DURATION", "From SIGTERM to SIGKILL; 10s by default.", type=DURATION),
            _option("--retries", "N", "Run a failed task up to N more times.", type=int),
            _option("--rerun/--no-rerun", None, "Whether a lost or preempted task may start again."),
        ],
        "Copies of slow tasks (each setting implies --speculate)": [
            _option("--speculate/--no-speculate", None, "Copy slow tasks; the first success wins."),
            _option("--speculate-threshold", "X", "Copy at X times the median run time.", type=NUMBER),
            _option(
                "--speculate-quantile", "Q", "The part of the tasks that must succeed first.", type=NUMBER
            ),
            _option("--speculate-min-age", "DURATION", "Copy no younger attempt.", type=DURATION),
            _option(
                "--speculate-after", "DURATION", "Copy at this age while there is no median.", type=DURATION
            ),
            _option("--speculate-max-copies", "N", "Live copies at once.", type=int),
            _option("--speculate-max-per-task", "N", "Copies of one task.", type=int),
        ],
    }


class JobCommand(click.Command):
    """A command that takes a job's options, in sections, and then the job's own command line."""

    allow_interspersed_args = False

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._sections = _sections()
        self.params += [option for section in self._sections.values() for option in section]
        self.params.append(click.Argument(["command"], nargs=-1, metavar="-- COMMAND... | SCRIPT [ARGS]..."))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed = list(args)
        rest = super().parse_args(ctx, args)
        words = ctx.params.get("command")
        ctx.params["is_script"] = False
        if not words or ctx.resilient_parsing:
            return rest
        after_dashes = typed[: -len(words)][-1:] == ["--"]
        ctx.params["is_script"] = scripts.is_script(
            words[0], after_dashes=after_dashes, has_sbatch_options=bool(ctx.params["sbatch"])
        )
        if not after_dashes and not (ctx.params["is_script"] and glob.has_magic("".join(ctx.params["each"]))):
            sweeps.refuse_expanded_glob(ctx.params["each"], words)
        return rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        placed = [option for section in self._sections.values() for option in section]
        others = [
            each for each in self.get_params(ctx) if isinstance(each, click.Option) and each not in placed
        ]
        for title, params in {**self._sections, "Other options": others}.items():
            with formatter.section(title):
                formatter.write_dl(
                    [row for param in params if (row := param.get_help_record(ctx))], col_max=34
                )


def job_fields(options: Fields) -> Fields:
    """The arguments of Client.submit."""
    if options["file"] is None and not options["command"]:
        raise click.UsageError("give a command after --, a Slurm script, or a job file with --file")
    if not options["is_script"]:
        if options["sbatch"]:
            raise click.UsageError("--sbatch is for a Slurm script; name one")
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
    given = {name: options[name] for name in _AS_GIVEN if options[name] is not None}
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
    named = [job for name in ("after_job", "after_end", "after_failure") for job in set(options[name])]
    if len(named) > len(set(named)):
        raise click.UsageError("name a job in only one of --after-job, --after-end and --after-failure")
    wanted = (("after_end", "any"), ("after_failure", "failure"))
    return {str(job): outcome for name, outcome in wanted for job in options[name]}


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise Refused(f"--env: {name!r} is not set here; give it a value, like {name}=1")
    return name, value if equals else os.environ[name]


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
    """Options apply to every stage, but a sweep, or skipping its outputs, only to those that have one."""
    for name in given.keys() & {"command", "output"}:
        raise Refused(f"{name}: the job file has several stages; set this there, in the stage that it is for")
    for name in given.keys() & {*_SWEEPS, "skip_existing"}:
        if not any(_takes(stage, name) for stage in stages):
            raise Refused(f"{name}: no stage of the job file has a use for this; set it there")
    return [
        _overridden(stage, {name: value for name, value in given.items() if _takes(stage, name)})
        for stage in stages
    ]


def _takes(stage: Fields, name: str) -> bool:
    if name == "items" and uses_items(stage):
        return True
    if name == "skip_existing":
        return "output" in stage
    return name not in _SWEEPS or name in stage


def uses_items(stage: Fields) -> bool:
    command = stage.get("command")
    words = [str(word) for word in command] if isinstance(command, list) else []
    return bool(placeholders.names_in(words) & {"item", "stem"})
