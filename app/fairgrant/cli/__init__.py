"""The `fairgrant` command. A command's module is imported only when that command is used."""

import errno
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from fairgrant.client.errors import FairgrantError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

COMPLETE_VARIABLE = "_FAIRGRANT_COMPLETE"

# For each section of the help: the command, the module that defines it under that name, and its summary.
_SECTIONS = {
    "Run work": [
        ("submit", "submitting.submit", "Submit a command or a sweep, and print the job's id."),
        ("run", "submitting.run", "Submit, stream the output, and exit with the command's code."),
    ],
    "Follow and control jobs": [
        ("jobs", "jobs.control", "List jobs."),
        ("show", "jobs.show", "Describe a job: its stages, progress and failures."),
        ("wait", "jobs.control", "Wait for jobs to end."),
        ("logs", "jobs.logs", "Print what a job's tasks wrote."),
        ("fetch", "jobs.transfers", "Download the outputs of a shipped job."),
        ("why", "jobs.control", "Say why a job is waiting."),
        ("cancel", "jobs.control", "Stop jobs."),
        ("retry", "jobs.control", "Run the unsuccessful tasks of jobs again."),
        ("hold", "jobs.control", "Start no more tasks of jobs."),
        ("release", "jobs.control", "Let held jobs go on."),
        ("remove", "jobs.control", "Remove ended jobs and their logs."),
        ("webhooks", "jobs.webhooks", "Say what became of a job's webhooks."),
    ],
    "Inspect and manage the cluster": [
        ("top", "cluster.top", "Watch use, queues and live jobs."),
        ("dashboard", "cluster.dashboard", "Print a link that signs you in to the dashboard."),
        ("queues", "cluster.queues", "List and configure queues."),
        ("nodes", "cluster.nodes", "List, drain and resume nodes."),
        ("pools", "cluster.pools", "Start agents as Slurm jobs while work waits."),
        ("users", "access.users", "List and manage users."),
        ("tokens", "access.tokens", "List, add and revoke tokens."),
        ("report", "cluster.report", "Sum up use and waits by queue and user."),
        ("history", "cluster.dashboard", "List use, waiting work and shares over time."),
        ("attempts", "jobs.records", "List the attempts of a job."),
        ("requests", "jobs.records", "List what jobs are asking for."),
        ("grants", "jobs.records", "List the slots that jobs hold."),
        ("copies", "jobs.records", "List speculative copies."),
        ("preemptions", "jobs.records", "List grants that were taken for a starved queue."),
    ],
    "Keep a cluster healthy": [
        ("doctor", "admin.upkeep", "Check the connection, the token and the cluster."),
        ("settings", "admin.settings", "Show or change retention, limits and the hosts for webhooks."),
        ("limits", "admin.settings", "List waiting jobs and stored bytes by user."),
        ("audit", "admin.settings", "List what admins have changed."),
        ("prune", "admin.upkeep", "Remove old jobs and logs."),
        ("backup", "admin.upkeep", "Write the database and the logs to a file."),
        ("restore", "admin.upkeep", "Make a cluster from a backup."),
    ],
    "See the future": [
        ("simulate", "simulation.replays", "Replay a workload log through the scheduler."),
        ("whatif", "simulation.replays", "Replay this cluster's history with other settings."),
    ],
    "Set up this account": [
        ("login", "access.login", "Check and store a server's address and your token."),
        ("logout", "access.login", "Forget the stored address and token."),
        ("completion", "completion", "Print a shell's script for the Tab key."),
    ],
    "Start a cluster": [
        ("up", "start.server", "Start a server and an agent on this machine."),
        ("server", "start.server", "Start a server."),
        ("agent", "start.agent", "Offer this machine to a server."),
    ],
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module, _ in section}


def _open_closed_streams() -> None:
    """As after `2>&-`. The next socket or file would take the stream's number, and get what is printed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # It gets the lowest free number, which is the stream's.
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace", closefd=False))


class _LazyGroup(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        _open_closed_streams()
        if COMPLETE_VARIABLE in os.environ:
            import_module(f"{__name__}.completion")  # It adapts Click's reading of bash's words.
        return super().main(*args, **{"complete_var": COMPLETE_VARIABLE, **kwargs})

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem[Any]]":
        """From the summaries, where Click would import every command."""
        from click.shell_completion import CompletionItem

        commands = [each for section in _SECTIONS.values() for each in section]
        found = [CompletionItem(name, help=text) for name, _, text in commands if name.startswith(incomplete)]
        return found + click.Command.shell_complete(self, ctx, incomplete)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        # httpx imports its own command line, with rich and pygments, unless that import fails.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
        command: click.Command = getattr(import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name)
        if COMPLETE_VARIABLE in os.environ:
            import_module(f"{__name__}.completion").equip(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            raise click.NoSuchCommand(args[0], possibilities=_MODULES, ctx=ctx)
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, _, summary in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FairgrantError as error:
            from fairgrant.cli.shared.output import printable

            raise click.ClickException(printable(error.detail)) from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise click.ClickException(f"cannot write: {error}; free some space") from None
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="fairgrant", message="fairgrant %(version)s")
def main() -> None:
    """A fair, fast batch scheduler.

    \b
    Example:
      fairgrant up &
      fairgrant run --each '*.csv' -- wc -l {item}
    """
