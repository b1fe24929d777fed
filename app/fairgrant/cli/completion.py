"""`fairgrant completion`, and the answers to a shell's Tab key."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click
from click import shell_completion
from click.shell_completion import CompletionItem

from fairgrant.api.units import format_queue
from fairgrant.cli import COMPLETE_VARIABLE
from fairgrant.cli.shared.commands import command
from fairgrant.cli.shared.options import JOB, choice, connect
from fairgrant.cli.shared.output import printable

if TYPE_CHECKING:
    from fairgrant import Client
    from fairgrant.api.views import JobState

    Items = list[CompletionItem[str]]
    Lookup = Callable[[Client, click.Context], Iterable[tuple[str, str | None]]]

_ANSWER_SECONDS = 1.0
_JOBS = 100
_LIVE: list[JobState] = ["waiting", "running"]
_STATES_FOR: dict[str | None, list[JobState]] = {
    **dict.fromkeys(("cancel", "hold", "release", "wait", "why"), _LIVE),
    "retry": ["failed", "cancelled"],
    "remove": ["succeeded", "failed", "cancelled"],
}
_FOR_OWNERS = ("cancel", "hold", "release", "retry", "remove", "logs", "fetch", "webhooks")


@command(
    "fairgrant completion bash >> ~/.bashrc",
    "fairgrant completion zsh >> ~/.zshrc",
    "fairgrant completion fish > ~/.config/fish/completions/fairgrant.fish",
    url=False,
)
@click.argument("shell", type=choice("bash", "zsh", "fish"))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, options, job ids, queues and nodes."""
    kind = shell_completion.get_completion_class(shell)
    assert kind is not None
    click.echo(kind(ctx.find_root().command, {}, "fairgrant", COMPLETE_VARIABLE).source())


@shell_completion.add_completion_class
class _Bash(shell_completion.BashComplete):
    def get_completion_args(self) -> tuple[list[str], str]:
        """Bash makes three words of `--queue=bio`."""
        arguments, incomplete = super().get_completion_args()
        words: list[str] = []
        for before, word in zip(["", *arguments], arguments, strict=False):
            if word == "=" and before.startswith("--"):
                continue
            if words and (word == "=" or (before == "=" and words[-1].endswith("="))):
                words[-1] += word
            else:
                words.append(word)
        return words, "" if incomplete == "=" else incomplete


def equip(command: click.Command, group: str | None = None) -> None:
    """Give each parameter its answers, by its type or by the word that stands for it in the help."""
    for parameter in command.params:
        is_argument = isinstance(parameter, click.Argument)
        word = (parameter.metavar or (parameter.name if is_argument else "") or "").strip("[].").upper()
        answer: Callable[[click.Context, str], Items]
        if parameter.type is JOB:
            answer = partial(_ask, _jobs)
        elif word == "QUEUE" or (group, word) == ("queues", "PATH"):
            answer = partial(_ask, _queues)
        elif word == "NODE" or "--node" in parameter.opts:
            answer = partial(_ask, _nodes)
        elif (group, word) == ("pools", "NAME") and is_argument:
            answer = partial(_ask, _pools)
        elif word == "DIR":
            answer = partial(_path, "dir")
        elif word in ("FILE", "PATH", "GLOB") or (is_argument and command.name in ("submit", "run")):
            answer = partial(_path, "file")
        else:
            continue
        parameter.shell_complete = answer  # type: ignore[method-assign]
    for inner in getattr(command, "commands", {}).values():
        equip(inner, command.name)


def _path(kind: str, ctx: click.Context, incomplete: str) -> Items:
    return [CompletionItem(incomplete, type=kind)]


def _ask(lookup: Lookup, ctx: click.Context, incomplete: str) -> Items:
    """Nothing, and no message, unless the server answers soon."""
    found: list[tuple[str, str | None]] = []
    logging.disable()

    def work(client: Client) -> None:
        with suppress(Exception):
            found.extend(list(lookup(client, ctx)))

    with suppress(Exception), ctx.scope(cleanup=False):
        client = connect()
        client.patience = 0
        thread = threading.Thread(target=work, args=[client], daemon=True)
        thread.start()
        thread.join(_ANSWER_SECONDS)
    return [CompletionItem(value, help=help) for value, help in found if value.startswith(incomplete)]


def _jobs(client: Client, ctx: click.Context) -> Iterable[tuple[str, str | None]]:
    name, owner = ctx.command.name, None
    if name in _FOR_OWNERS and (me := client.me())["role"] != "admin":
        owner = me["name"]
    for job in client.jobs(state=_STATES_FOR.get(name), owner=owner, limit=_JOBS):
        # Click's script for fish cuts a description at its first comma.
        yield str(job.id), printable(f"{job.info['name']:.60} ({job.state})").replace(",", " ")


def _queues(client: Client, ctx: click.Context) -> Iterable[tuple[str, str | None]]:
    takes_jobs = ctx.command.name in ("submit", "run")
    for queue in client.queues():
        if queue["leaf"] or not takes_jobs:
            yield format_queue(queue["path"]), None


def _nodes(client: Client, ctx: click.Context) -> Iterable[tuple[str, str | None]]:
    return [(node["name"], node["state"]) for node in client.nodes(all=ctx.command.name == "remove")]


def _pools(client: Client, ctx: click.Context) -> Iterable[tuple[str, str | None]]:
    return [(pool["name"], pool["state"]) for pool in client.pools()]
