"""Per-user limits on waiting jobs and stored bytes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fairgrant import Client, Refused
from tests.harness import wait_until

pytestmark = pytest.mark.parametrize("shared_database_url", ["postgresql"], indirect=True)


def test_submits_at_once_stop_exactly_at_the_limit_and_others_are_not_touched(cluster, ana):
    cluster.client.set_settings(max_waiting_jobs={"*": 5, "ben": "unlimited"})

    def submit(number):
        try:
            return ana.submit(["true"], held=True, idempotency_key=f"k{number}").id
        except Refused as error:
            return error

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(submit, range(16)))
    accepted = {number: it for number, it in enumerate(outcomes) if isinstance(it, int)}
    assert len(accepted) == 5
    assert {(it.status, it.code) for it in outcomes if isinstance(it, Refused)} == {(429, "waiting_limit")}
    assert all(submit(number) == job for number, job in accepted.items()), "a repeat is not a further job"
    with pytest.raises(Refused, match="limit of 5 waiting jobs"):
        ana.driver()

    with Client(cluster.url, cluster.add_user("ben")) as ben:
        for client in (ben, cluster.client):
            for _ in range(6):
                client.submit(["true"], held=True)
    gate = cluster.gate()
    ana.job(min(accepted.values())).cancel().wait()
    running = ana.submit(gate.command())
    cluster.wait_for_tasks(running.id, running=1)
    assert isinstance(submit(99), int), "neither an ended nor a running job waits"
    assert [(it["user"], it["waiting_jobs"], it["max_waiting_jobs"]) for it in ana.limits()] == [
        ("ana", 5, 5)
    ]


def test_a_sweep_that_logs_too_much_is_held_with_its_logs_whole_until_there_is_room(cluster, ana):
    old = ana.submit(["head", "-c", "400000", "/dev/zero"]).wait()
    cluster.client.set_settings(max_stored_bytes={"ana": "700K"})
    gate = cluster.gate()
    script = f"head -c 350000 /dev/zero; if [ $FAIRGRANT_TASK = 1 ]; then {gate.block}; fi"
    sweep = ana.submit(["sh", "-c", script], count=20, max_running=1, rerun=False)

    wait_until(lambda: sweep.refresh().info["held"])
    gate.open()
    cluster.wait_for_tasks(sweep.id, running=0)
    done = sweep.refresh().tasks["succeeded"]
    assert done in (1, 2)
    assert [len(sweep.logs(task)) for task in range(done)] == [350_000] * done
    assert sweep.why()["reasons"][0]["code"] == "storage_limit"
    for action in (sweep.release, lambda: ana.submit(["true"])):
        with pytest.raises(Refused, match=r"limit is 700 KiB.*fairgrant remove"):
            action()
    assert cluster.client.submit(["true"]).wait().state == "succeeded"

    old.remove()
    cluster.client.set_settings(max_stored_bytes={"ana": None})
    assert sweep.release().wait().tasks["succeeded"] == 20
    assert 7_000_000 < ana.limits()[0]["stored_bytes"] < 7_100_000


def test_items_count_before_they_are_stored_and_the_counts_outlast_the_server(cluster, ana):
    cluster.client.set_settings(max_stored_bytes={"*": "100K"}, keep_audit="400d")
    with pytest.raises(Refused, match="this job adds"):
        ana.submit(["echo", "{item}"], items=["x" * 1000] * 200)
    ana.submit(["seq", "3000"], count=3).wait()
    ana.submit(["true"], held=True)
    before = cluster.client.limits(), cluster.client.settings()

    cluster.restart()

    assert (cluster.client.limits(), cluster.client.settings()) == before
    assert ana.limits()[0]["waiting_jobs"] == 1


def test_settings_are_changed_piecemeal_from_the_command_line(cluster):
    cluster.cli("settings", "set", "--max-stored-bytes=ana=1 GiB", "--allow-webhook=A.example,b.example:81")
    arguments = ["--keep-logs=2w", "--max-stored-bytes=5G", "--forbid-webhook=a.example"]
    assert "5 GiB, ana=1 GiB" in cluster.cli("settings", "set", *arguments).stdout
    found = cluster.client.settings()
    assert (found["keep_logs"], found["keep_jobs"]) == (14 * 86_400, None)
    assert found["webhook_hosts"] == ["b.example:81"]

    for typed in ("30", "6m"):
        refused = cluster.cli("settings", "set", "--keep-jobs", typed, check=False)
        assert (refused.returncode, "several ways" in refused.stderr) == (2, True)


def test_a_running_tasks_log_counts_and_is_cut_at_its_owners_limit(cluster, ana):
    cluster.client.set_settings(max_stored_bytes={"ana": "3M"})
    gate = cluster.gate()
    job = ana.submit(["sh", "-c", f"head -c 2000000 /dev/zero; {gate.block}; head -c 9000000 /dev/zero"])
    wait_until(lambda: ana.limits()[0]["stored_bytes"] > 2_000_000)
    cluster.restart()
    assert ana.limits()[0]["stored_bytes"] > 2_000_000

    gate.open()

    assert job.wait().state == "succeeded"
    (attempt,) = job.attempts()
    assert attempt["log_cut"]
    assert 2_000_000 <= len(job.logs()) == attempt["stdout_bytes"] <= 3 * 2**20
    assert 0 < ana.limits()[0]["stored_bytes"] - attempt["stdout_bytes"] < 100_000, "it is counted once"
