"""`--dry-run`, with no server anywhere."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from fairgrant.cli import main


@pytest.fixture
def dry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, code=0, command="submit"):
        result = CliRunner().invoke(main, [command, "--dry-run", *arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke


def test_a_shell_reads_each_line_back_as_the_tasks_words(dry):
    items = ["plain", "it's two", "$(touch no) `x` *", "\x1b[2J\x07a\\", "tab\tand\u202eé", "line\nend"]
    Path("job.toml").write_text(f"items = {json.dumps(items)}")
    printed = dry("--file", "job.toml", "--", "printf", "%s\\0", "{item}").stdout
    assert [line.isprintable() for line in printed.split("\n")[:-1]] == [True] * len(items)
    read_back = subprocess.run(["bash", "-c", printed], capture_output=True, check=True).stdout
    assert read_back.decode().split("\0")[:-1] == items


@pytest.mark.parametrize("command", ["submit", "run"])
def test_grids_and_outputs_are_filled_in(dry, command):
    options = ["--grid", "a=1,2", "--grid", "b=x", "--output", "{a}.out", "--memory", "2G"]
    done = dry(*options, "--", "fit", "{a}{b}", "{output}", "{{a}}", command=command)
    assert done.stdout == "fit 1x 1.out '{a}'\nfit 2x 2.out '{a}'\n"
    assert "2 tasks of 1 cpu, 2 GiB memory" in done.stderr


def test_json_has_the_job_and_every_stages_commands_but_no_secret(dry):
    stages = '[[stages]]\nname="a"\ncommand=["x","{index}"]\ncount=2\n[[stages]]\nname="b"\ncommand=["y"]'
    Path("job.toml").write_text(stages)
    printed = dry("--json", "--file", "job.toml", "--env", "KEY=hush").stdout
    found = json.loads(printed)
    assert [tuple(item.values()) for item in found["items"]] == [
        ("a", 0, ["x", "0"]),
        ("a", 1, ["x", "1"]),
        ("b", 0, ["y"]),
    ]
    assert (found["job"]["stages"][1]["env"], "hush" in printed) == (["KEY"], False)


def test_a_script_shows_its_array_and_what_is_ignored(dry):
    Path("job.sh").write_text("#!/bin/bash -l\n#SBATCH -a 2-6:4 -t 30 -A lab\n")
    done = dry("--ship", "job.sh", "a b")
    assert done.stdout == "".join(f"SLURM_ARRAY_TASK_ID={n} /bin/bash -l job.sh 'a b'\n" for n in (2, 6))
    assert "--account=lab is ignored" in done.stderr
    assert "for up to 30m" in done.stderr


def test_a_job_that_the_server_would_refuse_is_refused(dry):
    done = dry("--count", "2", "--output", "same", "--", "touch", "{output}", code=1)
    assert (done.stdout, "would both make" in done.stderr) == ("", True)


def test_ten_million_commands_stream_and_stop_with_their_reader():
    command = [
        sys.executable,
        "-m",
        "fairgrant",
        "submit",
        "--dry-run",
        "--count",
        "10000000",
        "--",
        "x",
        "{index}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"x 0\n"
        process.stdout.close()
        errors = process.stderr.read()
    assert b"Traceback" not in errors
    assert b"Nothing was submitted" not in errors
