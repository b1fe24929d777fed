"""The Python API against a real server and agent."""

import sys
from datetime import timedelta
from pathlib import Path

import pytest

from fairgrant import Client, Refused
from tests.harness import free_port, wait_until


@pytest.fixture(scope="module")
def client(shared_cluster):
    shared_cluster.add_agent("a", cpu=4)
    return shared_cluster.client


def test_a_sweep_runs_in_the_current_folder(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = client.submit(["sh", "-c", "echo $0 $PWD", "{index}"], count=3).wait()
    assert (job.state, job.tasks["succeeded"]) == ("succeeded", 3)
    assert job.logs(2) == f"2 {tmp_path}\n".encode()
    assert job.logs(2, tail_bytes=1) == b"\n"


def test_paths_numbers_iterables_and_jobs_are_accepted(client):
    first = client.submit(["true"])
    job = client.submit(
        (Path("/bin/echo"), 1.5, "{item}"),
        items=(item for item in [Path("a/b"), 7]),
        time_limit=timedelta(minutes=2),
        after_jobs=[first],
        queue=None,
    ).wait()
    assert [job.logs(0), job.logs(1)] == [b"1.5 a/b\n", b"1.5 7\n"]
    assert (job.info["after_jobs"], job.info["stages"][0]["time_limit"]) == ([first.id], 120)


def test_stages_share_the_jobs_folder_unless_they_name_one(client, tmp_path):
    stages = [{"name": "x", "command": ["pwd"]}, {"name": "y", "command": ["pwd"], "cwd": "/"}]
    job = client.submit(stages=stages, cwd=tmp_path).wait()
    assert [job.logs(stage="x"), job.logs(stage="y")] == [f"{tmp_path}\n".encode(), b"/\n"]


def test_a_spec_can_be_submitted_again(client):
    job = client.submit(["echo", "{item}"], items=["x", "y"], name="again")
    again = client.submit(**job.spec()).wait()
    assert (again.info["name"], again.logs(1)) == ("again", b"y\n")


def test_the_same_key_gives_the_same_job(client):
    assert len({client.submit(["true"], idempotency_key="night 1").id for _ in range(2)}) == 1
    assert len({client.submit(["true"]).id for _ in range(2)}) == 2


def test_a_wait_that_times_out_leaves_the_job_alone(client):
    job = client.submit(["true"], held=True)
    with pytest.raises(TimeoutError, match="still waiting"):
        job.wait(0.05)
    assert [reason["code"] for reason in job.why()["reasons"]] == ["held"]
    assert job.release().wait().state == "succeeded"


def test_failures_are_grouped_and_can_be_retried(client, tmp_path):
    job = client.submit(["test", "-e", tmp_path / "fixed"], count=2).wait()
    [group] = job.failures()
    assert (job.state, group["count"], group["example"]["exit_code"]) == ("failed", 2, 1)
    (tmp_path / "fixed").touch()
    assert job.retry().wait().state == "succeeded"
    assert [attempt["state"] for attempt in job.attempts(task=1)] == ["failed", "succeeded"]


def test_paging_is_hidden(client):
    job = client.submit(["true"], count=1050, resources={"cpu": 2}).wait()
    assert sorted(attempt["task"] for attempt in job.attempts()) == list(range(1050))
    assert [len(job.attempts(limit=limit)) for limit in (3, 1001)] == [3, 1001]


def test_following_waits_for_the_task_to_start(client, shared_cluster):
    gate = shared_cluster.gate()
    job = client.submit(["echo", "late"], after_jobs=[client.submit(gate.command())])
    chunks = job.follow()
    gate.open()
    assert b"".join(chunks) == b"late\n"


def test_following_a_task_that_never_ran_ends(client):
    assert list(client.submit(["true"], held=True).cancel().follow()) == []


def test_a_tasks_progress_reaches_its_attempt(client):
    program = "import fairgrant, time; fairgrant.progress(0.1); fairgrant.progress(0.25); time.sleep(600)"
    job = client.submit([sys.executable, "-c", program])
    wait_until(lambda: [attempt["progress"] for attempt in job.attempts()] == [0.25])
    assert job.cancel().wait().state == "cancelled"


def test_queues_can_be_changed(client):
    client.set_queue("ml", weight=3)
    assert client.set_queue("ml", max={"cpu": 2})["weight"] == 3
    assert client.replace_queue("ml", max={"cpu": 2})["weight"] == 1
    assert client.apply_configuration(client.configuration(), dry_run=True)["changes"] == []
    assert client.queue("ml") in client.queues()
    client.remove_queue("ml")
    assert "root.ml" not in [queue["path"] for queue in client.queues()]


def test_a_refusal_carries_the_problem(client):
    with pytest.raises(Refused, match="did you mean 'count'") as caught:
        client.submit(["true"], cont=2)
    assert (caught.value.status, caught.value.errors[0]["field"]) == (422, "cont")


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda client: client.submit("echo hi"), "give a list"),
        (lambda client: client.submit(["echo", object()]), "cannot be sent"),
        (lambda client: client.submit(["true"], grace=float("nan")), "finite"),
        (lambda client: client.node("../users"), "is not a name"),
        (lambda client: client.node("a?all=true"), "all=true"),
    ],
)
def test_mistakes_are_refused_with_their_cause(client, call, said):
    with pytest.raises(Refused, match=said):
        call(client)


def test_a_missing_or_wrong_token_names_the_remedy(shared_cluster):
    for token in (None, "wrong"):
        with Client(shared_cluster.url, token) as client, pytest.raises(Refused, match="FAIRGRANT_TOKEN"):
            client.jobs()


def test_the_next_url_is_tried_and_no_proxy_catches_loopback(shared_cluster, monkeypatch):
    nowhere = f"http://127.0.0.1:{free_port()}"
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, nowhere)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with Client(f"{nowhere},{shared_cluster.url}", shared_cluster.admin_token, patience=0) as client:
        assert client.me()["role"] == "admin"
        assert client.url == shared_cluster.url
