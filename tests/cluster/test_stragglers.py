"""Copies, progress, outputs and bad nodes, with real processes."""

import json
import os
import sys

import pytest

from tests.harness import is_alive, wait_until


@pytest.fixture(scope="module")
def two_nodes(shared_cluster):
    shared_cluster.add_agents("a", "b", cpu=8)
    return shared_cluster


def listed(cluster, *arguments):
    return json.loads(cluster.cli(*arguments, "--json").stdout)["items"]


def test_a_sweep_outruns_two_hung_attempts_and_leaves_only_its_outputs(two_nodes, tmp_path):
    cluster, gate = two_nodes, two_nodes.gate()
    hang = f"sleep 600 & echo $! >> {tmp_path}/kids; wait"
    script = (
        f'{gate.mark}; echo $FAIRGRANT_TASK > "$0"; '
        f"case $FAIRGRANT_TASK.$FAIRGRANT_ATTEMPT in 7.1|60.1) {hang};; esac; "
        'sleep 0.5; echo done >> "$0"'
    )
    out = tmp_path / "out"
    options = ["--count", 64, "--speculate", "--output", out / "{index}"]
    job = int(cluster.cli("submit", *options, "--", "sh", "-c", script, "{output}").stdout)
    assert cluster.wait(job)["tasks"]["succeeded"] == 64
    assert {name: (out / name).read_text() for name in os.listdir(out)} == {
        str(task): f"{task}\ndone\n" for task in range(64)
    }
    pids = [start.pid for start in gate.starts()] + (tmp_path / "kids").read_text().split()
    assert not any(map(is_alive, pids))
    for task in (7, 60):
        first, *_, last = cluster.attempts(job, task=task)
        assert (first["state"], first["speculative"], last["speculative"]) == ("superseded", False, True)


def test_a_hang_among_tiny_tasks_strands_none_of_its_backlog(two_nodes):
    script = "[ $FAIRGRANT_TASK.$FAIRGRANT_ATTEMPT != 300.1 ] || sleep 600"
    job = two_nodes.submit(["sh", "-c", script], count=600, speculate=True)
    assert two_nodes.wait(job)["tasks"]["succeeded"] == 600


def test_the_record_of_a_copy_reads_the_same_everywhere_and_survives_a_restart(make_cluster, database_url):
    cluster = make_cluster(database=database_url).start()
    cluster.add_agents("a", "b", cpu=1)
    hang, copy, other = cluster.gate(), cluster.gate(), cluster.gate()
    cluster.submit(other.command(), exclude=["a"])
    script = f"if [ $FAIRGRANT_ATTEMPT = 1 ]; then {hang.block}; else {copy.mark}; {copy.block}; fi"
    rules = {"after": 0.1, "min_age": 0, "max_per_task": 1}
    job = cluster.client.submit(["sh", "-c", script], speculate=rules)

    def counts():
        info = job.refresh().info
        found = [
            (it["speculating"], it["speculative_requests"], it["peak_grants"])
            for it in (info, *info["stages"])
        ]
        assert found[0] == found[1]
        return found[0]

    wait_until(lambda: counts() == (1, 1, 1))
    assert "1 task being speculated, 1 speculative request" in cluster.cli("show", job.id).stdout
    (request,) = [each for each in cluster.client.requests(job=job.id) if each["kind"] == "copy"]
    assert request["exclude"] == ["a"]
    cluster.restart()
    other.open()
    copy.wait_for_starts(1)
    assert counts() == (1, 0, 2)
    cluster.restart()
    copy.open()
    assert (job.wait(60).state, counts()) == ("succeeded", (0, 0, 2))

    (record,) = cluster.items("/copies", job=job.id)
    assert [record] == cluster.client.copies(job=job) == listed(cluster, "copies", "--job", job.id)
    assert [record[key] for key in ("cause", "outcome", "original_node", "node", "attempt")] == [
        *("small_stage", "won", "a", "b", 2)
    ]
    assert 0 < record["slot_seconds"] < record["estimated_saved_seconds"]
    shown = cluster.cli("show", job.id).stdout
    for words in ("1 won", "of slot time", "(an estimate)", "Peak grants  2"):
        assert words in shown


@pytest.mark.parametrize("language", ["shell", "python"])
def test_progress_is_shown(two_nodes, language):
    cluster, gate = two_nodes, two_nodes.gate()
    report = {
        "shell": 'echo 0.42 > "$FAIRGRANT_PROGRESS"',
        "python": f"{sys.executable} -c 'import fairgrant; fairgrant.progress(0.42)'",
    }
    job = cluster.submit(gate.command(before=report[language]))
    wait_until(lambda: [each["progress"] for each in cluster.attempts(job)] == [0.42])
    assert "42%" in cluster.cli("show", job).stdout
    gate.open()
    cluster.wait(job)


def test_a_stall_brings_a_copy_long_before_the_threshold(two_nodes):
    script = (
        '[ $FAIRGRANT_TASK.$FAIRGRANT_ATTEMPT != 0.1 ] || { echo 30% > "$FAIRGRANT_PROGRESS"; sleep 600; }'
    )
    job = two_nodes.submit(["sh", "-c", f"{script}; sleep 0.3"], count=4, speculate={"threshold": 1000})
    assert two_nodes.wait(job)["state"] == "succeeded"
    assert [(each["task"], each["cause"]) for each in two_nodes.items("/copies", job=job)] == [(0, "stalled")]


def test_skip_existing_resumes_a_sweep_of_folders(two_nodes, tmp_path):
    cluster, gate = two_nodes, two_nodes.gate()
    script = f'{gate.mark}; mkdir "$0"; echo $1 > "$0/result"; [ $FAIRGRANT_TASK -lt $1 ]'

    def sweep(reach):
        options = ["--count", 5, "--skip-existing", "--output", tmp_path / "{index}"]
        return cluster.cli("run", *options, "--", "sh", "-c", script, "{output}", reach, check=False)

    assert (sweep(3).returncode, sorted(os.listdir(tmp_path))) == (1, ["0", "1", "2"])
    assert sweep(5).returncode == 0
    assert sorted(start.task for start in gate.starts()[5:]) == [3, 4]
    assert [(path / "result").read_text().strip() for path in sorted(tmp_path.iterdir())] == list("33355")


@pytest.fixture
def three_nodes(cluster):
    cluster.add_agents("a", "b", "c", cpu=4)
    return cluster


def test_a_node_that_fails_every_task_is_quarantined_until_it_is_resumed(three_nodes):
    cluster = three_nodes
    ana = cluster.api_for(cluster.add_user("ana"))
    command = ["sh", "-c", "[ $FAIRGRANT_NODE != a ] && sleep 0.1"]
    job = cluster.submit(command, count=300, retries=1, api=ana)
    assert cluster.wait(job)["state"] == "succeeded"
    assert 3 <= len(cluster.attempts(job, node="a")) <= 60

    cluster.restart()
    assert [[each["user"] for each in node["quarantines"]] for node in cluster.client.nodes()] == [
        ["ana"],
        [],
        [],
    ]
    shown = cluster.cli("nodes").stdout
    assert "a is quarantined for ana" in shown
    assert f"of job {job} failed here and succeeded on" in shown

    def node_of_a_task(api):
        job = cluster.submit(["true"], prefer=["a"], api=api)
        cluster.wait(job)
        return cluster.attempts(job)[0]["node"]

    ana = cluster.api_for(ana.headers["Authorization"].split()[1])
    assert (node_of_a_task(cluster.api), node_of_a_task(ana) != "a") == ("a", True)
    cluster.cli("nodes", "resume", "a")
    assert node_of_a_task(ana) == "a"


def test_a_command_that_fails_everywhere_quarantines_nothing(three_nodes):
    cluster = three_nodes
    # The second ends its own runner, which the agent reports as an error of its own.
    for script, count in (("exit 1", 60), ("kill -9 $PPID", 6)):
        job = cluster.submit(["sh", "-c", script], count=count, retries=1)
        assert cluster.wait(job)["tasks"]["failed"] == count
    assert [(node["state"], node["quarantines"]) for node in cluster.client.nodes()] == [("ready", [])] * 3
