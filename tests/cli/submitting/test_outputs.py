"""What a submit refuses so that an output destroys nothing, and what `run` leaves in a file or a pipe."""

import subprocess

import pytest

from fairgrant import Refused
from tests.harness import wait_until

MAKE = ["sh", "-c", 'mkdir "$0"; echo new > "$0/made"', "{output}"]


def test_a_folder_with_something_in_it_is_refused_at_submit_unless_overwritten(live):
    (live.work / "results").mkdir()
    (live.work / "results/old").touch()
    for command in (["run"], ["submit", "--dry-run"]):
        refusal = live.cli(*command, "--output", "results/", "--", *MAKE, check=False)
        assert (refusal.returncode, "--overwrite" in refusal.stderr) == (1, True)
    with pytest.raises(Refused, match="not empty"):
        live.client.submit(MAKE, output="results", cwd=live.work)
    live.cli("run", "--output", "results/", "--overwrite", "--", *MAKE)
    assert [path.name for path in (live.work / "results").iterdir()] == ["made"]


def test_a_repeated_key_finds_its_job_though_the_output_now_exists(live, monkeypatch):
    first = live.client.submit(MAKE, output="out", cwd=live.work, idempotency_key="k").wait(60)
    monkeypatch.setenv("ANOTHER_SHELL", "1")
    assert live.client.submit(MAKE, output="out", cwd=live.work, idempotency_key="k").id == first.id


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        ([{"output": "/w/x"}], "working folder"),
        ([{"output": "/w"}], "working folder"),
        ([{"output": "data", "items": ["data/a"]}], "the item"),
        ([{"output": "out"}, {"output": "out/b/c", "after": ["s0"]}], "another output"),
        ([{"output": "out/{index}/x", "count": 3000}, {"output": "out/2500"}], "another output"),
    ],
)
def test_an_output_never_holds_the_working_folder_an_item_or_another_output(shared_cluster, stages, cause):
    common = {"command": MAKE, "cwd": "/w/x", "overwrite": True}
    body = {"stages": [{"name": f"s{place}", **common, **each} for place, each in enumerate(stages)]}
    reply = shared_cluster.api.post("/jobs", json=body)
    assert (reply.status_code, cause in reply.text) == (422, True)


def test_a_later_stage_may_take_its_items_from_an_earlier_ones_output(live):
    split = {"name": "split", "command": MAKE, "output": "parts"}
    use = {"name": "use", "after": ["split"], "command": ["cp", "{item}", "{output}"], "output": "copy"}
    job = live.client.submit(stages=[split, use | {"items": ["parts/made"]}], cwd=live.work)
    assert (job.wait(60).state, (live.work / "copy").read_text()) == ("succeeded", "new\n")


@pytest.mark.parametrize("sink", ["file", "pipe"])
def test_after_a_rerun_a_file_holds_one_attempt_and_a_pipe_gets_an_error(make_cluster, start, sink):
    cluster = make_cluster().start()
    agent = cluster.add_agent("a")
    script = 'echo "attempt $FAIRGRANT_ATTEMPT"; [ $FAIRGRANT_ATTEMPT = 2 ] || sleep 600'
    path = cluster.work / "out"
    path.write_text("before\n")
    with path.open("ab") as file:
        stdout = file if sink == "file" else subprocess.PIPE
        run = start("run", "--", "sh", "-c", script, cluster=cluster, stdout=stdout)
    if sink == "file":
        wait_until(lambda: "attempt 1" in path.read_text())
    else:
        assert run.stdout.readline() == b"attempt 1\n"
    agent.restart()
    _, said = run.communicate(timeout=60)
    if sink == "file":
        assert (run.returncode, path.read_text()) == (0, "before\nattempt 2\n")
    else:
        assert (run.returncode, b"more than one attempt" in said) == (1, True)


def test_a_long_output_arrives_whole(live):
    with (live.work / "out").open("wb") as file:
        live.cli("run", "--", "head", "-c", "80M", "/dev/zero", stdout=file, capture_output=False)
    assert (live.work / "out").read_bytes() == bytes(80 << 20)


def test_a_log_that_the_node_could_not_keep_fails_run(make_cluster):
    cluster = make_cluster().start()
    cluster.add_agent("a", wrapper=["prlimit", "--fsize=100000"])
    done = cluster.cli("run", "--", "seq", "1000000", check=False)
    assert (done.returncode, "is not whole" in done.stderr) == (1, True)


def test_run_and_show_say_what_was_killed(live):
    said = live.cli("run", "--", "sh", "-c", "setsid sleep 600 &").stderr
    assert "killed: sleep (" in said
    assert "killed: sleep (" in live.cli("show", live.client.jobs(limit=1)[0].id).stdout


def test_a_sweeps_logs_go_on_past_one_that_is_missing(live):
    job = live.client.submit(["sh", "-c", "echo task {index}; seq 20000"], count=3).wait(60)
    files = live.data.glob("logs/*/*/*.stdout")
    next(path for path in files if path.read_text().startswith("task 1\n1\n")).unlink()
    read = live.cli("logs", job.id, check=False)
    assert [line for line in read.stdout.splitlines() if "task" in line] == ["task 0", "task 2"]
    assert (read.returncode, f"task 1 of job {job.id}" in read.stderr) == (1, True)
