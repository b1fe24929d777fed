"""The agent's side of the exchange, from joining to leaving."""

import signal
import stat

import pytest

from tests.agent.scripted import TOKEN, WAIT, problem
from tests.harness import free_port, is_alive, wait_until

DOWN = problem(503, "unavailable")
HELD = f"echo $$ >> pids; {WAIT}"


def only_message(agent):
    assert agent.wait() != 0
    assert "Traceback" not in agent.output()
    return agent.output().splitlines()[-1]


def test_an_agent_offers_what_it_is_told(server):
    server.add_agent(
        "--cpu",
        "16",
        "--memory",
        "8 GiB",
        "--resource",
        "Licence=2",
        env={"FAIRGRANT_AGENT_LABELS": "a=b c=d"},
    )
    first = server.requests[0]
    assert first["offer"]["capacity"] == {"cpu": 16, "memory": 8 << 30, "licence": 2}
    assert first["offer"]["labels"] == {"a": "b", "c": "d"}
    assert (first["hold"], first["cluster"]) == (False, None)
    assert stat.S_IMODE(server.state.stat().st_mode) == 0o700


def test_repeated_orders_run_once_and_a_launch_travels_once(server):
    server.repeats_orders = True
    server.add_agent()
    server.order("stop", turn=999)
    for _ in range(3):
        server.run("echo ran >> ran")
    assert server.lines("ran", 3) == ["ran"] * 3
    assert server.requests[-1]["launches"] == ["0"]


def test_a_turn_that_is_stopped_before_it_starts_never_runs(node):
    with node.changed:
        turn = node.start("touch ran")
        node.order("stop", turn=turn)
    assert node.finish(turn) == []
    assert not (node.work / "ran").exists()


def test_a_stale_turn_is_stopped_and_reported_with_no_result(node):
    turn = node.start(HELD)
    (pid,) = node.lines("pids", 1)
    node.stale.add(turn)
    assert node.finish(turn) == []
    assert not is_alive(pid)


def test_work_goes_on_through_an_outage_which_is_said_once(server):
    agent = server.add_agent()
    turn = server.start(f"{HELD}; echo done; echo >> ended")
    server.lines("pids", 1)
    server.refusal = DOWN
    wait_until(lambda: "cannot reach" in agent.output())
    server.release()
    server.lines("ended", 1)
    server.refusal = None
    assert server.finish(turn)[0]["stdout"] == b"done\n"
    wait_until(lambda: "is back" in agent.output())
    assert agent.output().count("cannot reach") == 1


def test_results_from_an_outage_survive_a_kill_of_the_agent(server):
    agent = server.add_agent()
    old_run = server.requests[0]["run"]
    whole = server.start(f"{HELD}; head -c 20000 /dev/zero")
    partial = server.start(f"{HELD}; [ {{index}} = 0 ] || sleep 600", count=3)
    server.lines("pids", 2)
    server.refusal = DOWN
    server.release()
    wait_until(lambda: (server.state / "journal.jsonl").read_text().count("exit_code") == 2)
    agent.kill()
    before = len(server.requests)
    server.refusal = None
    server.add_agent()
    assert server.finish(whole)[0]["stdout"] == bytes(20000)
    assert list(server.results[partial]) == [0]
    assert not server.reports[partial]["closed"]
    replay, latest = server.requests[before], server.requests[-1]
    assert (replay["run"], replay["state"]) == (old_run, "draining")
    assert replay["sequence"] > server.requests[before - 1]["sequence"]
    assert (latest["run"] > old_run, latest["agent"], latest["turns"]) == (True, replay["agent"], [])
    assert not (server.state / "journal.jsonl").read_text()


def test_a_server_with_a_new_cluster_gets_a_clean_node(server):
    server.add_agent()
    turn = server.start(HELD)
    (pid,) = server.lines("pids", 1)
    server.cluster = "second"
    wait_until(lambda: server.requests[-1]["cluster"] == "second")
    assert not is_alive(pid)
    assert turn not in server.results
    assert server.run("true")["exit_code"] == 0


def test_sigterm_lets_running_tasks_finish_returns_the_rest_and_leaves(server):
    agent = server.add_agent()
    turn = server.start(HELD, count=5)
    server.lines("pids", 1)
    agent.send(signal.SIGTERM)
    wait_until(
        lambda: server.requests[-1]["state"] == "draining" and server.reports.get(turn, {}).get("closed")
    )
    server.release()
    assert agent.wait() == 0
    assert [result["exit_code"] for result in server.finish(turn)] == [0]
    assert "leaving" in [request["state"] for request in server.requests]


def test_a_second_signal_stops_the_tasks(server):
    agent = server.add_agent()
    turn = server.start(HELD)
    server.lines("pids", 1)
    agent.send(signal.SIGINT)
    wait_until(lambda: "draining" in agent.output())
    assert agent.stop() == 0
    assert server.finish(turn)[0]["reason"] == "agent_stopped"


def test_an_unreachable_server_is_said_once_and_does_not_keep_an_idle_agent(server):
    agent = server.add_agent("--url", f"127.0.0.1:{free_port()}", wait=False)
    wait_until(lambda: "cannot reach" in agent.output())
    assert agent.stop() == 0
    (message,) = agent.output().splitlines()
    assert "--url" in message


def test_the_next_url_is_tried(server):
    server.add_agent("--url", f"127.0.0.1:{free_port()},{server.url}")
    assert server.run("true")["exit_code"] == 0


def test_an_agent_of_up_outlives_its_parent_only_while_it_has_work(server):
    parent = server.add_agent("--exit-with-parent", wrapper=["sh", "-c", '"$@"; :', "-"])
    agent = parent.descendants()[0]
    turn = server.start(HELD)
    server.lines("pids", 1)
    parent.kill()
    successor = server.add_agent("--exit-with-parent", wait=False)
    wait_until(lambda: "earlier agent" in successor.output())
    server.release()
    assert server.finish(turn)[0]["exit_code"] == 0
    wait_until(lambda: not is_alive(agent.pid) and "joined" in successor.output())


@pytest.mark.parametrize("token", ["wrong", "", "é"])
def test_a_wrong_token_gives_one_message(server, token):
    agent = server.add_agent(env={"FAIRGRANT_TOKEN": token}, wait=False)
    assert "token" in only_message(agent)
    assert len(agent.output().splitlines()) == 1


def test_a_token_can_be_changed_under_running_work(server):
    file = server.folder / "token"
    file.write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n\r\n")
    agent = server.add_agent("--token-file", file, env={"FAIRGRANT_TOKEN": ""})
    turn = server.start(HELD)
    server.lines("pids", 1)
    server.token = "new"
    wait_until(lambda: "refused the token" in agent.output())
    file.write_text("new")
    server.release()
    assert server.finish(turn)[0]["exit_code"] == 0


@pytest.mark.parametrize(
    ("status", "code", "remedy"),
    [(409, "name_taken", "--name"), (409, "stale_run", "--state"), (400, "wrong_protocol", "version")],
)
def test_a_refusal_that_cannot_pass_ends_the_agent(server, status, code, remedy):
    server.refusal = problem(status, code)
    assert remedy in only_message(server.add_agent(wait=False))


def test_two_agents_cannot_share_a_state_folder(node):
    first = node.agent
    message = only_message(node.add_agent(wait=False))
    node.agent = first
    assert "another agent" in message
    assert node.run("true")["exit_code"] == 0


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--memory", "4000"], "give a unit"),
        (["--gpu", "0.5"], "whole number"),
        (["--resource", "licence"], "NAME=VALUE"),
        (["--name", "a/b"], "letters, digits"),
        (["--url", "ftp://x"], "http://host:8470"),
        (["--state", "/dev/null/state"], "--state"),
        (["--token-file", "/dev/null"], "agent token"),
    ],
)
def test_a_bad_option_is_refused_with_the_remedy(server, arguments, remedy):
    assert remedy in only_message(server.add_agent(*arguments, wait=False))
    assert not server.requests
