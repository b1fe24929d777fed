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
