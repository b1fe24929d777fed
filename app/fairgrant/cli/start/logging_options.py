"""How the server and the agent write their own logs."""

import logging
import os
from collections.abc import Callable

import click

from fairgrant.cli.shared.output import note, say

_FORMAT, _LEVEL = "FAIRGRANT_LOG_FORMAT", "FAIRGRANT_LOG_LEVEL"


def _remember(_: click.Context, parameter: click.Parameter, value: str | None) -> None:
    # In the environment, so that the agent of `up` has it too.
    if value:
        os.environ[str(parameter.envvar)] = value


def logging_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, variable, choices, help in (
        (
            "--log-level",
            _LEVEL,
            ["info", "warning", "error"],
            "[default: info, but warning for a server's text]",
        ),
        ("--log-format", _FORMAT, ["text", "json"], "json writes an object to a line. [default: text]"),
    ):
        kind = click.Choice(choices, case_sensitive=False)
        command = click.option(
            name, type=kind, envvar=variable, expose_value=False, callback=_remember, help=help
        )(command)
    return command


def set_up(text_level: str, pattern: str, clock: str | None = None) -> None:
    from fairgrant import logs

    as_json = os.environ.get(_FORMAT) == "json"
    logs.set_up(as_json, os.environ.get(_LEVEL) or ("info" if as_json else text_level), pattern, clock)


def announce(line: str, *, is_result: bool = False) -> None:
    """A message for whoever started the process, which must not break a log of JSON."""
    if os.environ.get(_FORMAT) == "json":
        logging.getLogger("fairgrant").info("%s", line)
    else:
        (say if is_result else note)(line)
