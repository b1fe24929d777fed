"""The options of `submit` and `run`."""

import glob
from typing import Any

import click

from fairgrant.cli.shared.options import DURATION, JOB, NUMBER, PAIR, SIZE, choice
from fairgrant.cli.submitting import scripts, sweeps


def _option(names: str, metavar: str | None, help: str, type: Any = None) -> click.Option:
    """Without a `metavar` it is a flag. If it is not given it is None, so that a job file's value stands."""
    is_flag = None if metavar else True
    return click.Option(names.split(), metavar=metavar, help=help, type=type, is_flag=is_flag, default=None)


def _repeatable(names: str, metavar: str, help: str, type: Any = None) -> click.Option:
    return click.Option(names.split(), metavar=metavar, help=help, type=type, multiple=True)


def _sections() -> dict[str, list[click.Option]]:
    return {
        "The job": [
            _option("--file -f", "FILE", "A job file in TOML. Other options override it."),
            _repeatable(
                "--sbatch", "OPTIONS", "For a Slurm script: sbatch's own, like '-a 1-9 -d afterok:7'."
            ),
            _option("--dry-run", None, "Print the commands that would run, and submit nothing."),
            _option("--name", "NAME", "By default, the program's name."),
            _option("--queue -q", "QUEUE", "By default, the placement rules choose."),
            _option("--priority", "N", "Higher goes first among your jobs in the queue.", int),
            _repeatable("--after-job", "ID", "Wait for that job to succeed. Repeatable.", JOB),
            _repeatable("--after-end", "ID", "Wait for it to end in any way. Repeatable.", JOB),
            _repeatable("--after-failure", "ID", "Start only if it fails. Repeatable.", JOB),
            _option("--hold held", None, "Start nothing until `fairgrant release`."),
            _option("--webhook", "URL", "Send a signed POST there when the job ends."),
        ],
        "Sweeps": [
            _option("--count", "N", "N tasks, each with its {index}.", int),
            _repeatable("--each", "GLOB", "A task for each path, as {item} and {stem}. Repeatable."),
            _option("--each-line", "FILE", "A task for each line, as {item}. - is standard input."),
            _repeatable("--grid", "K=A,B", "A task for each combination, as {K}. Repeatable.", PAIR),
            _option("--max-running", "N", "Run no more than N tasks at once.", int),
            _option("--output", "PATH", "Publish each task's {output} here when it succeeds."),
            _option("--skip-existing", None, "Do not run tasks whose output exists."),
            _option("--overwrite", None, "Let an output replace a folder that is not empty."),
        ],
        "Gangs": [
            _option("--gang/--no-gang", None, "Start all the tasks at once, and have them end as one."),
            _option("--per-node", "N", "Members on each node; by default as many as fit.", int),
            _option(
                "--rendezvous-timeout", "DURATION", "For all members to arrive; 2m by default.", DURATION
            ),
            _option(
                "--tracker",
                "xgboost|federated",
                "Run XGBoost's tracker or federated server, and have a bare CommunicatorContext() use it.",
                choice("xgboost", "federated"),
            ),
            _option("--tracker-python", "PATH", "Its interpreter; by default the command's, or python3."),
            _option("--own-gpus", None, "Show a member no GPU of the others on its node."),
        ],
        "What each task needs": [
            _option("--cpu", "N", "Cores; 1 by default.", NUMBER),
            _option("--memory", "SIZE", "Reserved and enforced, like 512M or 4G.", SIZE),
            _option("--gpu", "N", "Devices.", NUMBER),
            _repeatable("--resource", "NAME=N", "Any other resource. Repeatable.", PAIR),
            _repeatable("--require", "K=V", "A label that the node must have. Repeatable.", PAIR),
            _repeatable("--prefer", "NODE,...", "Nodes to wait a little for."),
            _option("--prefer-wait", "DURATION", "How long to wait for them; 3s by default.", DURATION),
            _repeatable("--exclude", "NODE,...", "Nodes never to use."),
        ],
        "How each task runs": [
            _repeatable("--env -e", "K[=V]", "Set a variable, or pass on yours. Repeatable."),
            _option(
                "--inherit-env/--no-inherit-env",
                None,
                "Whether tasks get your variables, less secrets. They do unless you ship.",
            ),
            _option("--cwd", "DIR", "By default, the current folder."),
            _option("--ship/--no-ship", None, "Send that folder along, for nodes that do not share it."),
            _option("--time-limit", "DURATION", "For each attempt, like 90s or 1h30m.", DURATION),
            _option("--grace", "DURATION", "From SIGTERM to SIGKILL; 10s by default.", DURATION),
            _option("--retries", "N", "Run a failed task up to N more times.", int),
            _option("--rerun/--no-rerun", None, "Whether a lost or preempted task may start again."),
        ],
        "Copies of slow tasks (each setting implies --speculate)": [
            _option("--speculate/--no-speculate", None, "Copy slow tasks; the first success wins."),
            _option("--speculate-threshold", "X", "Copy at X times the median run time.", NUMBER),
            _option("--speculate-quantile", "Q", "The part of the tasks that must succeed first.", NUMBER),
            _option("--speculate-min-age", "DURATION", "Copy no younger attempt.", DURATION),
            _option("--speculate-after", "DURATION", "Copy at this age while there is no median.", DURATION),
            _option("--speculate-max-copies", "N", "Live copies at once.", int),
            _option("--speculate-max-per-task", "N", "Copies of one task.", int),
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
        others = [it for it in self.get_params(ctx) if isinstance(it, click.Option) and it not in placed]
        for title, params in {**self._sections, "Other options": others}.items():
            with formatter.section(title):
                formatter.write_dl([row for it in params if (row := it.get_help_record(ctx))], col_max=34)
