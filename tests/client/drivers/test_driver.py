"""Drivers through `Client`, against a server and two agents."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

from fairgrant import Refused
from tests.harness import is_alive, wait_until

EXAMPLE = Path(__file__).parents[3] / "examples" / "driver.py"


@pytest.fixture(scope="module")
def two_nodes(shared_cluster):
    shared_cluster.add_agents("a", "b", cpu=4)
    return shared_cluster


@pytest.fixture
def driver(two_nodes):
    with two_nodes.client.driver() as driver:
        yield driver


def expect(driver, kind, count=1):
    events = [driver.poll(60) for _ in range(count)]
    assert [event and event.kind for event in events] == [kind] * count
    return events


def granted(driver, **fields):
    request = driver.request(**fields)
    expect(driver, "granted")
    return request


def four_tasks(driver):
    tasks = (("m0", "map"), ("m1", "map"), ("r0", "reduce"), ("r1", "reduce"))
    return [driver.request(task, type=kind) for task, kind in tasks]


def test_the_server_keeps_the_same_books_as_the_ledger(two_nodes, driver):
    def on_server():
        state = two_nodes.get(f"/drivers/{driver.job.id}")
        return {grant["request"] for grant in state["grants"]}, state["peak_grants"]

    requests = four_tasks(driver)
    assert [request.id for request in requests] == [1, 2, 3, 4]
    assert (driver.needed, driver.sent, driver.peak_grants["map"]) == ({1, 2, 3, 4}, set(), 0)
    expect(driver, "granted", 4)
    assert on_server() == (driver.granted, driver.peak_grants) == ({1, 2, 3, 4}, {"map": 2, "reduce": 2})

    copy = driver.speculate(requests[0])
    assert (copy.id, driver.speculating, len(driver.granted)) == (5, {"map": 1}, 4)
    expect(driver, "granted")
    assert copy.node != requests[0].node
    assert driver.peak_grants == {"map": 3, "reduce": 2}

    assert driver.speculate(requests[2]).id == 6
    for task in ("m0", "m1", "r0"):
        driver.finish(task)
    assert on_server()[0] == driver.granted == driver.sent == {4}
    driver.finish("r1")
    assert driver.poll(0) is None
    driver.close()
    assert len(two_nodes.client.requests(job=driver.job.id, all=True)) == 5
    assert [stage["peak_grants"] for stage in driver.job.info["stages"]] == [3, 2]
    assert (driver.job.state, driver.peak_grants) == ("succeeded", {"map": 3, "reduce": 2})


def test_a_grant_that_is_handed_back_is_replaced_on_another_node(driver):
    requests = four_tasks(driver)
    expect(driver, "granted", 4)
    assert len(driver.sent) == 4
    replacement = driver.hand_back(requests[0])
    assert (len(driver.needed), len(driver.sent), len(driver.granted)) == (4, 3, 3)
    assert expect(driver, "granted")[0].request is replacement
    assert (replacement.task, len(driver.sent)) == ("m0", 4)
    assert replacement.node != requests[0].node


def test_commands_run_one_after_another_under_one_grant(driver, tmp_path):
    request = granted(driver, prefer=["b"])
    script = "echo $WORD $FAIRGRANT_NODE $PWD; echo oh >&2; exit 3"
    first = driver.run(request, ["sh", "-c", script], env={"WORD": "hi"}, cwd=tmp_path)
    assert first.wait(60)["exit_code"] == 3
    assert (first.logs(), first.logs(stream="stderr")) == (f"hi b {tmp_path}\n".encode(), b"oh\n")
    second = driver.run(request, ["sleep", 60], time_limit=0.1)
    assert second.wait(60)["reason"] == "time_limit"
    assert first.attempt["grant"] == second.attempt["grant"]
    assert [event.command for event in expect(driver, "finished", 2)] == [first, second]


def test_a_release_stops_the_command_and_its_end_is_reported(two_nodes, driver):
    gate, request = two_nodes.gate(), granted(driver)
    command = driver.run(request, gate.command())
    (start,) = gate.wait_for_starts(1)
    with pytest.raises(Refused, match="still running under request 1"):
        driver.run(request, ["true"])
    with pytest.raises(TimeoutError):
        command.wait(0)
    driver.release(request)
    driver.release(request)
    assert [event.command.attempt["state"] for event in driver] == ["cancelled"]
    assert not is_alive(start.pid)
    assert driver.run(request, ["true"]) is None


def test_a_bad_request_is_dropped_alone(driver):
    driver.request()
    driver.request(resources={"memory": "lots"})
    driver.request()
    with pytest.raises(Refused, match="memory"):
        driver.poll(0)
    assert {event.request.id for event in expect(driver, "granted", 2)} == driver.needed == {1, 3}


def test_a_request_from_another_thread_is_sent_by_the_poll_that_waits(driver):
    threading.Timer(0.1, driver.request).start()
    assert driver.poll(60).kind == "granted"


def test_threads_share_a_driver_and_every_result_arrives(driver):
    results = []

    def work(request):
        results.extend(driver.run(request, ["true"]).wait(60)["task"] for _ in range(10))

    threads = [threading.Thread(target=work, args=[granted(driver)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(results) == list(range(40))


def test_a_cancelled_driver_learns_of_it(two_nodes, driver):
    command = driver.run(granted(driver), ["sleep", 60])
    two_nodes.cli("cancel", driver.job.id)
    assert command.wait(60)["state"] == "cancelled"
    with pytest.raises(Refused, match="was closed or cancelled"):
        list(driver)
    driver.close()
    assert driver.job.state == "cancelled"


def test_an_error_in_the_block_fails_the_job_and_stops_its_commands(two_nodes):
    gate = two_nodes.gate()

    def program():
        with two_nodes.client.driver("doomed") as driver:
            driver.run(granted(driver), gate.command())
            gate.wait_for_starts(1)
            raise KeyError

    with pytest.raises(KeyError):
        program()
    assert two_nodes.client.jobs(search="doomed")[0].wait(60).state == "failed"
    wait_until(lambda: not is_alive(gate.starts()[0].pid))


def test_the_example_finds_the_best_rate(two_nodes):
    done = subprocess.run([sys.executable, EXAMPLE], env=two_nodes.env(), capture_output=True, text=True)
    assert done.stdout.endswith("best rate: 0.3\n"), done.stderr
    (job,) = two_nodes.client.jobs(search="halving")
    assert (job.state, job.tasks["succeeded"]) == ("succeeded", 8 + 4 + 2)
