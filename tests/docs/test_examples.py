"""Every code block in the manual is parsed, and is also run unless it says why it cannot be."""

import ast
import importlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

from fairgrant.api.jobs import JobSpec
from fairgrant.queuefiles import read_toml
from tests.cli.test_help import commands_in, parse
from tests.docs.pages import PAGES, ROOT, blocks

# Formats of other programs, which only a block that is not run may have.
FOREIGN = {"yaml", "nginx", "gitignore", "snakemake", "text"}
SCRIPT = "#!/bin/sh\n#SBATCH --time=5\ntrue\n"
# As the README has it, the agent and the user both have the environment activated.
ACTIVATED = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
# What the guides suppose that their reader has. The README and the tutorial get nothing.
PROPS = {
    "data/a.csv": "1\n2\n",
    "raw/a.csv": "1\n",
    "raw/a.wav": "",
    "raw/b side.wav": "",
    "reads/a.fq": "",
    "clean.py": "import shutil, sys\nshutil.copy(*sys.argv[1:])\n",
    "align.sh": SCRIPT,
    "sum.sh": SCRIPT,
    "fair-scheduler.xml": '<allocations><queue name="etl"><weight>2</weight></queue></allocations>',
}


def shell_commands(text):
    """The arguments of each `fairgrant` in a script."""
    for line in text.replace("\\\n", " ").splitlines():
        while inner := re.search(r"\$\(([^()]*)\)", line):
            yield from shell_commands(inner[1])
            line = line.replace(inner[0], "7")
        if not line.startswith(("useradd", "snakemake")):  # These take the name as an argument.
            line = re.sub(r"\$(job|id)\b", "7", line).replace("/bin/fairgrant ", "/bin/ fairgrant ")
            yield from commands_in(line)


def check_shell(text, folder):
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    for arguments in shell_commands(text):
        parse(arguments)


def check_python(text, folder):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fairgrant"):
            assert {each.name for each in node.names} <= set(importlib.import_module(node.module).__all__)


def check_toml(text, folder):
    document = tomllib.loads(text)
    if "project" in document:
        sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "app").rglob("*.py"))
        assert all(f'"{group}"' in sources for group in document["project"]["entry-points"])
    elif "queues" in document:
        (folder / "queues.toml").write_text(text)
        read_toml(folder / "queues.toml")
    else:
        JobSpec.model_validate(document)


CHECKS = {
    "sh": check_shell,
    "python": check_python,
    "toml": check_toml,
    "json": lambda text, _: json.loads(text),
}


@pytest.mark.parametrize(
    "block", [each for page in PAGES for each in blocks(page)], ids=lambda each: each.place
)
def test_a_block_parses(block, tmp_path, monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: value)  # Their files need not exist.
    assert block.argument or block.mark in (None, "prints"), "give the reason, or the file's name"
    if block.language in CHECKS:
        CHECKS[block.language](block.text, tmp_path)
    else:
        assert block.language in FOREIGN
        assert block.mark, "mark it as `not run`, `file` or `prints`"


def test_a_wrong_example_is_noticed(tmp_path):
    with pytest.raises(click.NoSuchOption):
        check_shell("job=$(fairgrant submit --cpus-each 2 -- true)", tmp_path)
    with pytest.raises(ValueError, match="retrys"):
        check_toml('command = ["true"]\nretrys = 1', tmp_path)


def runs(block):
    return block.mark is None and block.language in ("sh", "python")


def script_of(page):
    """A page's blocks as one session at a terminal."""
    yield "set -exo pipefail"
    for block in blocks(page):
        if block.mark == "file":
            yield f"printf %s {shlex.quote(block.text)} > {block.argument}"
        elif runs(block):
            yield block.text if block.language == "sh" else f"python -c {shlex.quote(block.text)}"


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    shared_cluster.add_agent("a", cpu=4, env={"PATH": ACTIVATED})
    return shared_cluster


@pytest.mark.parametrize("page", [page for page in PAGES if any(map(runs, blocks(page)))])
def test_a_page_runs(page, cluster, tmp_path):
    if page == "README.md":
        shutil.copy(ROOT / page, tmp_path)
    elif page != "docs/start/tutorial.md":
        for name, text in PROPS.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
    queues = {"root.bio": {}, "root.ml": {}} if page != "docs/start/tutorial.md" else {}
    cluster.client.apply_configuration({"queues": queues})
    env = cluster.env()
    env["PATH"] = ACTIVATED
    try:
        done = subprocess.run(
            ["bash", "-c", "\n".join(script_of(page))],
            cwd=tmp_path,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
    finally:
        cluster.cancel_all()
    assert done.returncode == 0, done.stderr[-3000:]
    shown = [line for block in blocks(page) if block.mark == "prints" for line in block.text.splitlines()]
    assert not [line for line in shown if line not in done.stdout.splitlines()], done.stdout
