"""What-ifs and estimates on a live cluster."""

import json
from datetime import datetime

import psutil
import pytest

from fairgrant import Refused
from tests.harness import Cluster, wait_until
from tests.server.problems import problem


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, shared_database_url):
    """One slot has run four jobs of a and then, as it has the lower weight, four of b."""
    with Cluster(tmp_path_factory.mktemp("cluster"), database=shared_database_url) as cluster:
        cluster.start().put_queue("b", weight=0)
        cluster.put_queue("a")
        jobs = [cluster.submit(["sleep", "0.3"], queue=queue) for queue in "abababab"]
        cluster.add_agent("n", cpu=1)
        for job in jobs:
            cluster.wait(job)
        yield cluster


def waits(replay):
    return [figures["mean_wait"] for figures in replay["queues"].values()]


def test_a_replay_matches_what_happened_and_a_changed_weight_turns_the_order_round(cluster):
    result = cluster.client.whatif(queues={"a": {"weight": 0}, "b": {"weight": None}})

    (a, b), (new_a, new_b) = waits(result["baseline"]), waits(result["changed"])
    assert [a, b] == pytest.approx(waits(result["actual"]), rel=0.25)
    assert result["wait_error"] < 0.25
    assert (b - a > 1, new_a - new_b > 1) == (True, True)
    assert result["changed"]["queues"]["root.b"]["share"] > result["baseline"]["queues"]["root.b"]["share"]
    assert cluster.get("/queues/b")["weight"] == 0


def test_the_command_adds_and_removes_nodes_and_takes_a_queue_file(cluster):
    more = json.loads(cluster.cli("whatif", "--add-nodes", 8, "--json").stdout)
    assert more["changed"]["max_wait"] == 0
    (cluster.work / "queues.toml").write_text("[queues.a]\n[queues.b]\n")
    options = ["--queues", "queues.toml", "--set", "a:max_running_jobs=0", "--since", "1h"]
    printed = cluster.cli("whatif", *options).stdout
    assert "4 jobs never end" in printed
    assert "\nb " in printed
    assert cluster.client.whatif(remove_nodes=["n"])["changed"]["unfinished"] == 8


def test_what_cannot_be_replayed_is_refused_with_its_cause(cluster):
    assert "did you mean 'weight'" in problem(
        cluster.api.post("/whatifs", json={"queues": {"a": {"wieght": 1}}}), 422
    )
    problem(cluster.api.get("/whatifs/absent"), 404)
    with pytest.raises(Refused, match="no job that was submitted"):
        cluster.client.whatif(until=datetime(2020, 1, 1))
    with pytest.raises(Refused, match="for leaves only"):
        cluster.client.whatif(queues={"root": {"policy": "fifo"}})


def test_only_two_run_at_once_and_a_cancel_ends_the_process(cluster):
    server = psutil.Process(cluster.server.pid)
    started = [cluster.api.post("/whatifs", json={}).json()["id"] for _ in range(2)]
    problem(cluster.api.post("/whatifs", json={}), 409)
    wait_until(lambda: len(server.children()) == 2)

    states = [cluster.api.post(f"/whatifs/{key}/cancel").json()["state"] for key in started]

    assert (states, server.children()) == (["cancelled"] * 2, [])


def test_speculation_can_be_tried_on_and_off_for_a_sweep_with_a_straggler(make_cluster):
    cluster = make_cluster().start()
    cluster.add_agent("n", cpu=4)
    script = ["sh", "-c", "test $FAIRGRANT_TASK.$FAIRGRANT_ATTEMPT != 0.1 || sleep $0"]
    cluster.wait(cluster.submit([*script, "4"], count=4))
    turned_on = cluster.client.whatif(speculate=True)
    assert (turned_on["baseline"]["copies"], turned_on["changed"]["copies"]) == (0, 1)
    assert turned_on["changed"]["makespan"] < turned_on["baseline"]["makespan"]

    since = datetime.now()
    cluster.wait(cluster.submit([*script, "100"], count=4, speculate=True))
    turned_off = cluster.client.whatif(since=since, speculate=False)
    assert (turned_off["baseline"]["copies"], turned_off["changed"]["copies"]) == (1, 0)
    assert turned_off["changed"]["makespan"] > turned_off["baseline"]["makespan"]


def test_why_and_show_give_ranges_and_habits_outlast_a_restart(make_cluster):
    cluster = make_cluster().start()
    cluster.add_agent("n", cpu=1)
    cluster.wait(cluster.submit(["sleep", "0.1"]))
    cluster.restart()
    gate = cluster.gate()
    cluster.submit(gate.command(), time_limit="1h")
    known, new = cluster.submit(["sleep", "0.1"]), cluster.submit(["true"])

    assert "It should start within 1h15m, by" in cluster.cli("why", known).stdout.replace("1h14m", "1h15m")
    assert "Should end" in cluster.cli("show", known).stdout
    why = cluster.get(f"/jobs/{new}/why")
    assert why["estimated_start"]["earliest"] < why["estimated_start"]["latest"]
    assert why["estimated_end"] is None
    cluster.act(new, "hold")
    assert cluster.get(f"/jobs/{new}/why")["estimated_start"] is None
