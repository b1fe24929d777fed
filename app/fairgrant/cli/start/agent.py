"""`fairgrant agent`."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from fairgrant.api import limits, units
from fairgrant.cli.shared.options import PAIR, SIZE, SPAN, Parsed, fingerprint_option
from fairgrant.cli.start import logging_options

_ENV = "FAIRGRANT_AGENT_"


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,127}", text):
        raise ValueError(f"{text!r:.80} is not allowed; use up to 128 letters, digits and _ . @ + -")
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


_NODE_OPTIONS = [
    click.option(
        "--name",
        type=Parsed("name", _name),
        envvar=f"{_ENV}NAME",
        help="The node's name. [default: the host's]",
    ),
    click.option(
        "--state",
        type=click.Path(file_okay=False, path_type=Path),
        envvar=f"{_ENV}STATE",
        help="For the node's identity and unsent results. [default: ~/.local/state/fairgrant/agents/NAME]",
    ),
    click.option(
        "--address",
        metavar="ADDRESS",
        envvar=f"{_ENV}ADDRESS",
        help="Where other nodes reach a gang's members here: an IP address, a host name or an interface. "
        "[default: the address that reaches the server]",
    ),
    click.option(
        "--cpu",
        type=Parsed("n", lambda text: _amount("cpu", text)),
        envvar=f"{_ENV}CPU",
        help="Cores to offer.",
    ),
    click.option(
        "--memory",
        type=Parsed("size", lambda text: _amount("memory", text)),
        envvar=f"{_ENV}MEMORY",
        help="Memory to offer, like 8G.",
    ),
    click.option(
        "--gpu",
        type=Parsed("n", lambda text: _amount("gpu", text)),
        envvar=f"{_ENV}GPU",
        help="GPUs to offer.",
    ),
    click.option(
        "--resource",
        "resources",
        type=Parsed("name=n", _resource),
        multiple=True,
        envvar=f"{_ENV}RESOURCES",
        help="Another resource to offer. Repeatable.",
    ),
    click.option(
        "--label",
        "labels",
        type=PAIR,
        multiple=True,
        envvar=f"{_ENV}LABELS",
        help="A label that jobs can --require. Repeatable.",
    ),
    click.option(
        "--ca-file",
        type=click.Path(dir_okay=False, readable=False, path_type=Path),
        envvar="FAIRGRANT_CA_FILE",
        help="The certificate of the private CA that signed the server's.",
    ),
    click.option(
        "--trust-everyone",
        is_flag=True,
        envvar=f"{_ENV}TRUST_EVERYONE",
        help="Run tasks as the agent's own account, even root, for users who have no other here.",
    ),
    click.option(
        "--cgroups",
        type=click.Choice(["auto", "on", "off"], case_sensitive=False),
        default="auto",
        show_default=True,
        envvar=f"{_ENV}CGROUPS",
        help="Limit tasks with cgroups v2: where delegated, in any case, or never.",
    ),
    click.option(
        "--max-processes",
        type=click.IntRange(1, 1 << 22),
        metavar="N",
        default=8192,
        show_default=True,
        envvar=f"{_ENV}MAX_PROCESSES",
        help="The most processes and threads of one task, under cgroups.",
    ),
    click.option(
        "--ship-cache",
        type=SIZE,
        default="10G",
        show_default=True,
        envvar=f"{_ENV}SHIP_CACHE",
        help="How much of shipped folders to keep in the state folder.",
    ),
    click.option(
        "--workspaces",
        type=click.Path(file_okay=False, path_type=Path),
        envvar=f"{_ENV}WORKSPACES",
        help="Where attempts get their copies of shipped folders. [default: the temporary folder]",
    ),
]


def node_options(command: Callable[..., None]) -> Callable[..., None]:
    """What describes a node, for `agent` and `up`."""
    for option in reversed(_NODE_OPTIONS):
        command = option(command)
    return command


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


@click.command()
@click.option(
    "--url", help="The server, or several with commas, if not FAIRGRANT_URL or the one on this account."
)
@click.option(
    "--token-file",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path),
    envvar=f"{_ENV}TOKEN_FILE",
    help="A file that holds the agent token, if FAIRGRANT_TOKEN does not; - is standard input.",
)
@fingerprint_option
@node_options
@click.option(
    "--lifetime",
    type=SPAN,
    envvar=f"{_ENV}LIFETIME",
    help="Be gone within this long, and take no task that would last longer. "
    "[default: what is left of a Slurm allocation]",
)
@click.option(
    "--idle-timeout", type=SPAN, envvar=f"{_ENV}IDLE_TIMEOUT", help="Leave after this long without work."
)
@logging_options.logging_options
@click.option("--exit-with-parent", is_flag=True, hidden=True)
# The agent of `fairgrant up` outlives a killed server, whose port is then anyone's.
@click.option("--demand-proof", is_flag=True, hidden=True)
def agent(
    url: str | None,
    token_file: Path | None,
    ca_fingerprint: str | None,
    name: str | None,
    state: Path | None,
    address: str | None,
    cpu: float | None,
    memory: float | None,
    gpu: float | None,
    resources: tuple[tuple[str, float], ...],
    labels: tuple[tuple[str, str], ...],
    ca_file: Path | None,
    trust_everyone: bool,
    cgroups: str,
    max_processes: int,
    ship_cache: int,
    workspaces: Path | None,
    lifetime: float | None,
    idle_timeout: float | None,
    exit_with_parent: bool,
    demand_proof: bool,
) -> None:
    """Offer this machine to a server, and run its tasks.

    The agent detects what it is not told, and believes what it is told. In a Slurm allocation it
    offers what it was allocated. SIGTERM or Ctrl-C lets running tasks finish and then leaves; a second
    one stops them.

    \b
    Example:
      fairgrant agent --url https://head:8470 --ca-fingerprint sha256:... --token-file agent.token
    """
    from fairgrant.agent.main import Settings, run
    from fairgrant.agent.notices import AgentError

    logging_options.set_up("info", "%(asctime)s agent: %(message)s", "%Y-%m-%d %H:%M:%S")
    told = {"cpu": cpu, "memory": memory, "gpu": gpu}
    amounts = dict(resources) | {resource: amount for resource, amount in told.items() if amount is not None}
    try:
        run(
            Settings(
                url,
                token_file,
                name,
                state,
                address,
                amounts,
                dict(labels),
                exit_with_parent,
                ca_file,
                trust_everyone,
                cgroups,
                max_processes,
                ship_cache,
                workspaces,
                lifetime,
                idle_timeout,
                ca_fingerprint,
                demand_proof,
            )
        )
    except AgentError as error:
        raise click.ClickException(str(error)) from None
