import itertools
import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import click
import pytest
from click.testing import CliRunner

from fairgrant.cli import main

HEAVY = {"httpx", "rich", "pydantic", "fastapi", "sqlalchemy"}


def command_paths(group=main, path=()):
    for name in group.list_commands(None):
        yield (*path, name)
        if isinstance(command := group.get_command(None, name), click.Group):
            yield from command_paths(command, (*path, name))


def imported_by(*arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


def test_every_commands_help_has_an_example_of_itself():
    for path in command_paths():
        text = CliRunner().invoke(main, [*path, "--help"]).output
        assert f"fairgrant {' '.join(path)}" in text.partition("Example")[2], path


def examples_in(text):
    """The arguments of each `fairgrant` in a help's examples, as a shell would split them."""
    block = re.split(r"\n\s*\n", text.partition("Example")[2].replace("\\\n", " "))[0]
    for line in block.splitlines()[1:]:
        while inner := re.search(r"\$\(([^()]*)\)", line):
            yield from commands_in(inner[1])
            line = line.replace(inner[0], "7")
        yield from commands_in(line)


def commands_in(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for _, run in itertools.groupby(lexer, lambda word: bool(word) and set(word) <= set("&|;<>")):
        if "fairgrant" in (words := list(run)):
            yield words[words.index("fairgrant") + 1 :]


def parse(arguments):
    """Everything short of running the command. Returns its path."""
    command, context, path = main, None, []
    while True:
        context = command.make_context("fairgrant", list(arguments), parent=context)
        is_group = isinstance(command, click.Group)
        rest = is_group and command.make_parser(context).parse_args(list(arguments))[1]
        if not rest:
            return tuple(path)
        name, command, arguments = command.resolve_command(context, rest)
        path.append(name)


def test_every_example_parses(monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: value)  # Their files need not exist.
    with pytest.raises(click.NoSuchOption):
        parse(["nodes", "drain", "--misspelt", "a"])
    for path in [(), *command_paths()]:
        text = CliRunner().invoke(main, [*path, "--help"]).output
        parsed = [parse(arguments)[: len(path)] for arguments in examples_in(text)]
        assert path in parsed, path


@pytest.mark.parametrize("arguments", [["--help"], ["submit", "--help"], ["run", "--help"]])
def test_help_imports_no_heavy_library(arguments):
    assert not imported_by("-m", "fairgrant", *arguments) & HEAVY


def test_reporting_progress_imports_no_library():
    assert not imported_by("-c", "import fairgrant; fairgrant.progress(0.5)") & {*HEAVY, "click"}


def test_the_client_needs_no_pydantic():
    assert "pydantic" not in imported_by("-c", "from fairgrant import Client; Client()")


def test_version_is_the_installed_one():
    assert CliRunner().invoke(main, ["--version"]).output == f"fairgrant {version('fairgrant')}\n"


def test_a_misspelt_command_gets_the_nearest_one():
    assert "'submit'" in CliRunner().invoke(main, ["sumbit"]).stderr


def test_an_agent_needs_no_pydantic():
    assert "pydantic" not in imported_by("-c", "import fairgrant.agent.main")
