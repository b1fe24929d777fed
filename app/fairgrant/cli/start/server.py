"""`fairgrant server` and `fairgrant up`."""

from __future__ import annotations

import gc
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fairgrant.api import units
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import EXISTING_FILE, Decorator, Parsed, stacked, storage_options
from fairgrant.cli.shared.output import printable
from fairgrant.cli.start import logging_options
from fairgrant.cli.start.agent import agent_arguments, node_options
from fairgrant.cli.start.logging_options import announce
from fairgrant.connection import local

if TYPE_CHECKING:
    from fairgrant.server.startup.process import Process


def _node_timeout(text: str) -> float:
    seconds = units.parse_duration(text)
    if seconds < 1:
        raise ValueError(f"{text!r:.60} is too short; give a second or more, like 60s")
    return seconds


def _path_prefix(text: str) -> str:
    path = text.strip().strip("/")
    if not re.fullmatch(r"(\w[\w.~-]*(/\w[\w.~-]*)*)?", path, re.ASCII):
        raise ValueError(f"{text!r:.60} is not a path; write it like /fairgrant")
    return f"/{path}" if path else ""


def _option(name: str, variable: str, kind: Any, help: str, **settings: Any) -> Decorator:
    settings["show_default"] = bool(settings.get("default"))
    return click.option(name, type=kind, help=help, envvar=variable, **settings)


_HOST = "The address to listen on; 0.0.0.0 lets other machines in, over TLS."
_PORT = "The port to listen on; 0 picks a free one."
_TIMEOUT = "How long a node may be silent before its tasks go elsewhere."
_PREFIX = "The path under which a proxy serves it, like /fairgrant."
_CERTIFICATE = "Serve HTTPS with this certificate, and any chain after it."
_PLAIN = "Serve without TLS beyond loopback too, for a proxy that adds it."

_server_options = stacked(
    storage_options("For tokens, logs and the default database.", "A postgresql:// or sqlite:/// URL."),
    _option("--host", "FAIRGRANT_HOST", str, _HOST, default="127.0.0.1"),
    _option(
        "--port", "FAIRGRANT_PORT", click.IntRange(0, 65535), _PORT, metavar="N", default=local.DEFAULT_PORT
    ),
    _option(
        "--node-timeout", "FAIRGRANT_NODE_TIMEOUT", Parsed("duration", _node_timeout), _TIMEOUT, default="60s"
    ),
    _option("--path-prefix", "FAIRGRANT_PATH_PREFIX", Parsed("path", _path_prefix), _PREFIX, default=""),
    _option("--tls-cert", "FAIRGRANT_TLS_CERT", EXISTING_FILE, _CERTIFICATE),
    _option("--tls-key", "FAIRGRANT_TLS_KEY", EXISTING_FILE, "Its key, if not in that file."),
    _option("--plain-http", "FAIRGRANT_PLAIN_HTTP", None, _PLAIN, is_flag=True),
    logging_options.logging_options,
)


@contextmanager
def _started(data: Path | None, **settings: Any) -> Iterator[Process]:
    # Imports make many objects, and few cycles.
    gc.set_threshold(20_000)
    # A thread that reads or commits needs the interpreter's lock again after every row or statement.
    sys.setswitchinterval(0.0002)
    from fairgrant.serve import start
    from fairgrant.server.startup.process import CannotStart, Options

    logging_options.set_up("warning", "%(asctime)s %(levelname)s %(message)s")
    options = Options((data or local.default_data_folder()).absolute(), **settings)
    with ExitStack() as stack:
        try:
            process = stack.enter_context(start(options))
        except CannotStart as error:
            raise click.ClickException(printable(error)) from None
        yield process


def _invite(process: Process) -> None:
    if not local.is_loopback(process.public_url):
        pin = process.server.ca_fingerprint
        where = process.public_url + (f" --ca-fingerprint {pin}" if pin else "")
        announce(f"To add a machine, copy {local.token_file(process.data, 'agent')} to it, and run there:")
        announce(f"  fairgrant agent --url {where} --token-file agent.token")
        announce("To log in elsewhere, with a token from `fairgrant users add NAME`:")
        announce(f"  fairgrant login {where}")


@command("fairgrant server --host 0.0.0.0 --database postgresql://fairgrant@db/fairgrant", url=False)
@_server_options
def server(**settings: Any) -> None:
    """Start a server. SIGTERM or Ctrl-C stops it, and running tasks go on."""
    with _started(**settings) as process:
        announce(f"Fairgrant is serving {process.url}; its tokens and logs are in {process.data}")
        announce("`fairgrant dashboard` prints a link that signs you in.")
        _invite(process)
        process.run_until_stopped()


@command("fairgrant up --cpu 8", "fairgrant up --demo", url=False)
@click.option("--demo", is_flag=True, help="Run several agents and a sample workload, in a throwaway folder.")
@_server_options
@node_options
@click.pass_context
def up(ctx: click.Context, /, demo: bool, **node: Any) -> None:
    """Start a server and an agent on this machine, and print a link to the dashboard.

    SIGTERM or Ctrl-C lets running tasks finish and then stops both; a second one stops the tasks.
    """
    from dataclasses import fields
    from tempfile import TemporaryDirectory

    from fairgrant.serve import agent_command, demo_commands
    from fairgrant.server.startup.process import Options

    given = {field.name: node.pop(field.name) for field in fields(Options)}
    with ExitStack() as stack:
        if demo:
            _refuse_with_demo(ctx, "data", "database", "tls_cert", "tls_key", *node)
            # FAIRGRANT_DATA and FAIRGRANT_DATABASE may name a real cluster, which the demo must not touch.
            folder = stack.enter_context(TemporaryDirectory(prefix="fairgrant-demo-"))
            given.update(data=Path(folder), database=None, tls_cert=None, tls_key=None)
        process = stack.enter_context(_started(**given))
        node["state"] = node["state"] or process.data / "agent"
        announce(f"Fairgrant is up at {process.url}")
        announce("This link signs you in to the dashboard, once and within 10 minutes:")
        announce(process.sign_in_link(), is_result=True)
        if process.data != local.default_data_folder().absolute():
            token = local.token_file(process.data, "admin")
            announce(f"In another terminal, set FAIRGRANT_URL to {process.url}")
            if pin := process.server.ca_fingerprint:
                announce(f"and FAIRGRANT_CA_FINGERPRINT to {pin}")
            announce(f"and FAIRGRANT_TOKEN to what {token} holds.")
        _invite(process)
        announce(
            "Ctrl-C ends the demo, and removes its data." if demo else "Try: fairgrant run -- echo hello"
        )
        companions = demo_commands(process) if demo else [agent_command(process, agent_arguments(**node))]
        if not process.run_until_stopped(companions):
            raise SystemExit(1)


def _refuse_with_demo(ctx: click.Context, *names: str) -> None:
    for parameter in ctx.command.params:
        typed = ctx.get_parameter_source(parameter.name) is click.core.ParameterSource.COMMANDLINE
        if typed and parameter.name in names:
            raise click.UsageError(f"--demo has its own data and nodes; leave out {parameter.opts[0]}")
