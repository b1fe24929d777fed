"""What every command has: examples at the end of its help, and usually --url and --json."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from fairgrant.cli.shared.options import Callback, json_option, url_option
from fairgrant.cli.shared.output import wants_json


def command(
    *examples: str, json: bool = False, url: bool = True, under: click.Group | None = None, **settings: Any
) -> Callable[[Callback], click.Command]:
    """In place of `click.command`, or with `under` of that group's."""

    def declare(callback: Callback) -> click.Command:
        # \b keeps Click from folding the lines that follow it.
        heading = "\b\nExamples:" if examples[1:] else "\b\nExample:"
        text = "\n  ".join([f"{inspect.getdoc(callback)}\n\n{heading}", *examples])
        made: click.Command = (under or click).command(help=text, **settings)(callback)
        if json:
            json_option(made)
        return url_option(made) if url else made

    return declare


def group(*examples: str) -> Callable[[Callback], click.Group]:
    """A command with others under it. Its own function runs only when it stands alone, and lists things."""

    def declare(listing: Callback) -> click.Group:
        @wraps(listing)
        def callback(**options: Any) -> None:
            ctx = click.get_current_context()
            if not (name := ctx.invoked_subcommand):
                listing(**options)
            elif wants_json():
                raise click.UsageError(f"--json comes too early; put --json after {name}")
            else:
                # So `tokens --user ana add` means `tokens add --user ana`.
                ctx.default_map = {name: options}

        made = command(*examples, json=True, cls=click.Group, invoke_without_command=True)(callback)
        assert isinstance(made, click.Group)
        return made

    return declare
