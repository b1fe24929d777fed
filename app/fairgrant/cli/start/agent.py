"""`fairgrant agent`."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from fairgrant.api import limits, units
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import (
    FILE_OR_DASH,
    FOLDER,
    PAIR,
    SIZE,
    SPAN,
    Decorator,
    Parsed,
    choice,
    fingerprint_option,
    stacked,
)
from fairgrant.cli.start import logging_options


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,127}", text):
        raise ValueError(
            f"{text!r:.80} is not allowed as a node's name; use up to 128 letters, digits and _ . @ + -"
        )
    return text


def _amount(resource: str, text: str) -> float:
    amount = units.parse_amount(resource, text)
    if resource == "memory" and 0 < amount < limits.MIB:
        raise ValueError(f"{amount} bytes is too little; give a unit, like 512M or 8G")
    if resource == "gpu" and (amount % 1 or amount > 1024):
        raise ValueError(f"{text!r:.60} is not a number of devices; give a whole number, up to 1024")
    return amount


def _resource(text: str) -> tuple[str, float]:
    name, value = PAIR(text)
    return name.lower(), _amount(name.lower(), value)


def _option(names: str, kind: Any, help: str, **settings: Any) -> Decorator:
    """One that FAIRGRANT_AGENT_ and its name can also give. A default is shown in the help."""
    variable = names.split()[-1].strip("-").replace("-", "_").upper()
    settings = {"envvar": f"FAIRGRANT_AGENT_{variable}", "show_default": "default" in settings, **settings}
    return click.option(*names.split(), type=kind, help=help, **settings)


_STATE = "For the node's identity and unsent results. [default: ~/.local/state/fairgrant/agents/NAME]"
_ADDRESS = (
    "Where other nodes reach a gang's members here: an IP address, a host name or an interface. "
    "[default: the address that reaches the server]"
)
_CA_FILE = "The certificate of the private CA that signed the server's."
_TRUST = "Run tasks as the agent's own account, even root, for users who have no other here."
_CGROUPS = "Limit tasks with cgroups v2: where delegated, in any case, or never."
_PROCESSES = "The most processes and threads of one task, under cgroups."
_WORKSPACES = "Where attempts get their copies of shipped folders. [default: the temporary folder]"
_TOKEN_FILE = "A file that holds the agent token, if FAIRGRANT_TOKEN does not; - is standard input."
_LIFETIME = (
    "Be gone within this long, and take no task that would last longer. "
    "[default: what is left of a Slurm allocation]"
)
_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
_RESOURCE = Parsed("name=n", _resource)

# What describes a node, for `agent` and `up`.
node_options = stacked(
    _option("--name", Parsed("name", _name), "The node's name. [default: the host's]"),
    _option("--state", FOLDER, _STATE),
    _option("--address", str, _ADDRESS, metavar="ADDRESS"),
    _option("--cpu", Parsed("n", partial(_amount, "cpu")), "Cores to offer."),
    _option("--memory", Parsed("size", partial(_amount, "memory")), "Memory to offer, like 8G."),
    _option("--gpu", Parsed("n", partial(_amount, "gpu")), "GPUs to offer."),
    _option("--resource resources", _RESOURCE, "Another resource to offer. Repeatable.", multiple=True),
    _option("--label labels", PAIR, "A label that jobs can --require. Repeatable.", multiple=True),
    _option("--ca-file", _FILE, _CA_FILE, envvar="FAIRGRANT_CA_FILE"),
    _option("--trust-everyone", None, _TRUST, is_flag=True),
    _option("--cgroups", choice("auto", "on", "off"), _CGROUPS, default="auto"),
    _option("--max-processes", click.IntRange(1, 1 << 22), _PROCESSES, metavar="N", default=8192),
    _option("--ship-cache", SIZE, "How much of shipped folders to keep in the state folder.", default="10G"),
    _option("--workspaces", FOLDER, _WORKSPACES),
)


def agent_arguments(
    resources: Sequence[tuple[str, float]], labels: Sequence[tuple[str, str]], **rest: object
) -> list[str]:
    """The values of `node_options`, as the arguments that would give them again."""
    given = {f"--{name.replace('_', '-')}": value for name, value in rest.items()}
    return [
        *(flag for flag, value in given.items() if value is True),
        *(f"{option}={value}" for option, value in given.items() if not isinstance(value, bool | None)),
        *(f"--resource={name}={amount}" for name, amount in resources),
        *(f"--label={key}={value}" for key, value in labels),
    ]


@command(
    "fairgrant agent --url https://head:8470 --ca-fingerprint sha256:... --token-file agent.token", url=False
)
@click.option(
    "--url", help="The server, or several with commas, if not FAIRGRANT_URL or the one on this account."
)
@_option("--token-file", FILE_OR_DASH, _TOKEN_FILE)
@fingerprint_option
@node_options
@_option("--lifetime", SPAN, _LIFETIME)
@_option("--idle-timeout", SPAN, "Leave after this long without work.")
@logging_options.logging_options
@click.option("--exit-with-parent", is_flag=True, hidden=True)
# The agent of `fairgrant up` outlives a killed server, whose port is then anyone's.
@click.option("--demand-proof", is_flag=True, hidden=True)
def agent(resources: Sequence[tuple[str, float]], labels: Sequence[tuple[str, str]], **options: Any) -> None:
    """Offer this machine to a server, and run its tasks.

    The agent detects what it is not told, and believes what it is told. In a Slurm allocation it
    offers what it was allocated. SIGTERM or Ctrl-C lets running tasks finish and then leaves; a second
    one stops them.
    """
    from fairgrant.agent.main import Settings, run
    from fairgrant.agent.notices import AgentError

    logging_options.set_up("info", "%(asctime)s agent: %(message)s", "%Y-%m-%d %H:%M:%S")
    told = {name: amount for name in ("cpu", "memory", "gpu") if (amount := options.pop(name)) is not None}
    try:
        run(Settings(resources=dict(resources) | told, labels=dict(labels), **options))
    except AgentError as error:
        raise click.ClickException(str(error)) from None
