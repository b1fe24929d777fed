"""How the server and the agent write their own logs."""

import logging
import os
from functools import partial

import click

from fairgrant.cli.shared.options import choice, stacked
from fairgrant.cli.shared.output import note, say

_FORMAT, _LEVEL = "FAIRGRANT_LOG_FORMAT", "FAIRGRANT_LOG_LEVEL"


def _remember(_: click.Context, parameter: click.Parameter, value: str | None) -> None:
    # In the environment, so that the agent of `up` has it too.
    if value:
        os.environ[str(parameter.envvar)] = value


_option = partial(click.option, expose_value=False, callback=_remember)
_FORMAT_HELP = "json writes an object to a line. [default: text]"
_LEVEL_HELP = "[default: info, but warning for a server's text]"

logging_options = stacked(
    _option("--log-format", type=choice("text", "json"), envvar=_FORMAT, help=_FORMAT_HELP),
    _option("--log-level", type=choice("info", "warning", "error"), envvar=_LEVEL, help=_LEVEL_HELP),
)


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
