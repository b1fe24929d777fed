"""`fairgrant server` and `fairgrant up`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fairgrant.cli.agent import agent_arguments, node_options
from fairgrant.cli.options import Parsed
from fairgrant.cli.output import note, printable
from fairgrant.protocol import local, units

if TYPE_CHECKING:
    from fairgrant.server.main import Process

Command = Callable[..., None]


def _node_timeout(text: str) -> float:
    seconds = units.parse_duration(text)
    if seconds < 1:
        raise ValueError(f"{text!r:.60} is too short; give a second or more, like 60s")
    return seconds


def _server_options(command: Command) -> Command:
    options = [
        click.option(
            "--data",
            type=click.Path(file_okay=False, path_type=Path),
            envvar="FAIRGRANT_DATA",
            help="For tokens, logs and the default database. [default: ~/.local/share/fairgrant]",
        ),
        click.option(
            "--database",
            metavar="URL",
            envvar="FAIRGRANT_DATABASE",
            help="A postgresql:// or sqlite:/// URL. [default: SQLite in the data folder]",
        ),
        click.option(
            "--host",
            default="127.0.0.1",
            show_default=True,
            envvar="FAIRGRANT_HOST",
            help="The address to listen on; 0.0.0.0 lets other machines in.",
        ),
        click.option(
            "--port",
            type=click.IntRange(0, 65535),
            metavar="N",
            default=local.DEFAULT_PORT,
            show_default=True,
            envvar="FAIRGRANT_PORT",
            help="The port to listen on; 0 picks a free one.",
        ),
        click.option(
            "--node-timeout",
            type=Parsed("duration", _node_timeout),
            default="60s",
            show_default=True,
            envvar="FAIRGRANT_NODE_TIMEOUT",
            help="How long a node may be silent before its tasks go elsewhere.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@contextmanager
def _started(
    data: Path | None, database: str | None, host: str, port: int, timeout: float
) -> Iterator[Process]:
    from fairgrant.server.main import CannotStart, Options, start

    options = Options((data or local.default_data_folder()).absolute(), database, host, port, timeout)
    with ExitStack() as stack:
        try:
            process = stack.enter_context(start(options))
        except CannotStart as error:
            raise click.ClickException(printable(error)) from None
        yield process


@click.command()
@_server_options
def server(data: Path | None, database: str | None, host: str, port: int, node_timeout: float) -> None:
    """Start a server. SIGTERM or Ctrl-C stops it, and running tasks go on.

    \b
    Example:
      fairgrant server --host 0.0.0.0 --database postgresql://fairgrant@db/fairgrant
    """
    with _started(data, database, host, port, node_timeout) as process:
        note(f"Fairgrant is serving {process.url}; its tokens and logs are in {process.data}")
        process.run_until_stopped()


@click.command()
@_server_options
@node_options
def up(
    data: Path | None, database: str | None, host: str, port: int, node_timeout: float, **node: Any
) -> None:
    """Start a server and an agent on this machine.

    SIGTERM or Ctrl-C lets running tasks finish and then stops both; a second one stops the tasks.

    \b
    Example:
      fairgrant up --cpu 8
    """
    from fairgrant.server.companions import agent_command

    with _started(data, database, host, port, node_timeout) as process:
        node["state"] = node["state"] or process.data / "agent"
        note(f"Fairgrant is up at {process.url}")
        if process.data != local.default_data_folder().absolute():
            token = local.token_file(process.data, "admin")
            note(
                f"In another terminal, set FAIRGRANT_URL to that, and FAIRGRANT_TOKEN to what {token} holds."
            )
        note("Try: fairgrant run -- echo hello")
        if not process.run_until_stopped([agent_command(process, agent_arguments(**node))]):
            raise SystemExit(1)
