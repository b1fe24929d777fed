"""What `submit` sends, and what it refuses. No agent is needed."""

import os
import shlex
from pathlib import Path

import pytest

PIPELINE = """
name = "two"
[[stages]]
name = "each"
command = ["wc", "{item}"]
items = ["old"]
resources = { cpu = 2, memory = "1G" }
[[stages]]
name = "sum"
after = ["each"]
command = ["true"]
"""


@pytest.fixture
def submitted(fairgrant, shared_cluster):
    """The job as the server holds it, with each stage's items."""

    def submit(line):
        job = shared_cluster.client.job(int(fairgrant("submit", *shlex.split(line)).stdout))
        spec = job.spec()
        for stage, sent in zip(job.info["stages"], spec.get("stages") or [spec], strict=True):
            stage["items"] = sent.get("items")
        return job.info

    return submit


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def test_options_become_the_jobs_fields(submitted, monkeypatch, tmp_path):
    monkeypatch.setenv("PASSED", "on")
    first = submitted("true")
    job = submitted(
        f"--name n --queue default --priority -3 --after-job {first['id']} --hold --count 5 --max-running 2 "
        "--cpu 0.5 --memory '4 GiB' --gpu 1 --resource licence=2 --require os=linux --prefer a,b --exclude c "
        "--env A=b=c --env PASSED --cwd sub --time-limit 1h30m --grace 3s --retries 2 --speculate-after 1m "
        "--output 'out/{index}' --skip-existing -- cp -r x {output}"
    )
    expected = {"name": "n", "priority": -3, "held": True, "after_jobs": [first["id"]]}
    assert expected.items() <= job.items()
    assert {
        "command": ["cp", "-r", "x", "{output}"],
        "count": 5,
        "max_running": 2,
        "resources": {"cpu": 0.5, "memory": 4 << 30, "gpu": 1, "licence": 2},
        "require": {"os": "linux"},
        "prefer": ["a", "b"],
        "exclude": ["c"],
        "env": {"A": "b=c", "PASSED": "on"},
        "cwd": str(tmp_path / "sub"),
        "time_limit": 5400,
        "grace": 3,
        "retries": 2,
        "output": "out/{index}",
        "skip_existing": True,
    }.items() <= job["stages"][0].items()
    assert job["stages"][0]["speculate"]["after"] == 60


def test_it_sends_its_folder_and_none_of_its_environment(submitted, tmp_path):
    stage = submitted("--no-rerun ls --count 3")["stages"][0]
    assert (stage["cwd"], stage["env"], stage["rerun"]) == (str(tmp_path), {}, False)
    assert stage["command"] == ["ls", "--count", "3"]


@pytest.mark.parametrize(
    ("options", "items"),
    [
        ("--each '*.txt'", ["a.txt", "b.txt", "odd[1].txt"]),
        ("--each 'b.*' --each '*.txt'", ["b.txt", "a.txt", "odd[1].txt"]),
        ("--each 'd/**'", ["d/c.txt", "d/e/f.csv"]),
        ("--each 'd/*'", ["d/c.txt", "d/e"]),
        ("--each 'odd[1].txt'", ["odd[1].txt"]),
        ("--cwd d --each '*.txt'", ["c.txt"]),
    ],
)
def test_globs_give_sorted_paths_once_each(submitted, options, items):
    touch("b.txt", "a.txt", "odd[1].txt", ".hidden.txt", "d/c.txt", "d/e/f.csv")
    assert submitted(f"{options} -- cat {{item}}")["stages"][0]["items"] == items


@pytest.mark.parametrize(
    "content", [b"a b\n\xc3\xa9\n", b"\xef\xbb\xbfa b\r\n\r\n \r\n\xc3\xa9", b"\na b\r\xc3\xa9\r"]
)
def test_lines_read_alike_however_the_file_was_saved(submitted, content):
    Path("list").write_bytes(content)
    assert submitted("--each-line list -- echo {item}")["stages"][0]["items"] == ["a b", "é"]


def test_lines_can_come_from_standard_input(shared_cluster):
    job = int(shared_cluster.cli("submit", "--each-line", "-", "echo", "{item}", input="x\ny\nz\n").stdout)
    assert shared_cluster.job(job)["tasks"]["waiting"] == 3


def test_a_grid_has_a_task_for_each_combination(submitted):
    stage = submitted("--grid 'a=1, 2' --grid b=x,y,z -- echo {a} {b}")["stages"][0]
    assert (stage["count"], stage["grid"]) == (6, {"a": ["1", "2"], "b": ["x", "y", "z"]})


def test_options_override_a_job_file(submitted):
    text = 'command = ["a"]\ncount = 9\ntime_limit = 01:30:00\n[resources]\ncpu = 2\nmemory = "1G"\n'
    Path("job.toml").write_text("\ufeff" + text, newline="\r\n")
    stage = submitted("--file job.toml --cpu 3 --grid k=1,2")["stages"][0]
    assert (stage["command"], stage["count"], stage["time_limit"]) == (["a"], 2, 5400)
    assert stage["resources"] == {"cpu": 3, "memory": 1 << 30}


def test_options_reach_every_stage_but_a_sweep_only_those_that_use_it(submitted, tmp_path):
    Path("job.toml").write_text(PIPELINE)
    touch("a.fq", "b.fq")
    each, total = submitted("--file job.toml --retries 4 --each '*.fq'")["stages"]
    assert (each["items"], each["retries"], each["cwd"]) == (["a.fq", "b.fq"], 4, str(tmp_path))
    assert (total["count"], total["retries"], total["cwd"]) == (1, 4, str(tmp_path))


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("", 2, "give a command"),
        ("--each '*.no' -- cat {item}", 1, "nothing matches '*.no'"),
        ("--each a.txt b.txt -- cat {item}", 1, "quote it"),
        ("--each a.txt b.txt cat {item}", 1, "quote it"),
        ("--each 'caf*' -- cat {item}", 1, r"'caf\xe9' is not valid UTF-8"),
        ("--each-line a.txt -- cat {item}", 1, "a.txt: there are no lines"),
        ("--each-line absent -- cat {item}", 1, "absent: No such file"),
        ("--each-line latin -- cat {item}", 1, "latin: line 2 is not UTF-8"),
        ("--count 2 --each-line a.txt -- true", 2, "only one of --count and --each-line"),
        ("--count 0 -- true", 1, "count"),
        ("--grid a=1 --grid a=2 -- true", 1, "given twice"),
        ("--grid a= -- true", 1, "empty value"),
        ("--memory lots -- true", 2, "is not a size"),
        ("--time-limit 1:30 -- true", 2, "could be hours or minutes"),
        ("--env SURELY_UNSET -- true", 1, "is not set here"),
        ("--no-speculate --speculate-after 1s -- true", 2, "contradicts"),
        ("--output x -- true", 1, "has no {output}"),
        ("--queue nowhere -- true", 1, "nowhere"),
        ("--file broken.toml", 1, "broken.toml: this is not valid TOML"),
        ("--file misspelt.toml", 1, "misspelt.toml: retrys: unknown field; did you mean 'retries'?"),
        ("--file deep.toml", 1, "deep.toml: this is nested"),
        ("--file two.toml -- true", 1, "several stages"),
        ("--file two.toml --count 2", 1, "no stage"),
    ],
)
def test_bad_input_gets_its_cause_and_submits_nothing(fairgrant, shared_cluster, line, code, said):
    touch("a.txt", "b.txt", os.fsdecode(b"caf\xe9"))
    Path("latin").write_bytes(b"tea\ncaf\xe9\n")
    Path("broken.toml").write_text("command = [")
    Path("misspelt.toml").write_text('command = ["true"]\nretrys = 1')
    Path("deep.toml").write_text("command = " + "[" * 5000)
    Path("two.toml").write_text(PIPELINE)
    before = shared_cluster.items("/jobs")
    result = fairgrant("submit", *shlex.split(line), code=code)
    assert said in result.stderr
    assert (result.stdout, shared_cluster.items("/jobs")) == ("", before)


def test_a_job_that_cannot_start_is_accepted_with_a_warning(fairgrant):
    result = fairgrant("submit", "true")
    assert f"Job {int(result.stdout)} cannot start as things stand" in result.stderr


def test_a_sweep_that_ignores_its_items_gets_a_notice(fairgrant):
    touch("a")
    assert "has no {item}" in fairgrant("submit", "--each", "a", "--", "wc").stderr
    assert "has no {item}" not in fairgrant("submit", "--each", "a", "--", "wc", "{item}").stderr
