"""The two phases of a launch, and what members are told."""

import json
import sys

import pytest

from tests.features.gangs.programs import first_failure, results, rows, submit, wait_for_no_rows
from tests.harness import is_alive, wait_until

# `env` would be quicker, but is harder to read back.
PRINT_ENV = [sys.executable, "-S", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


def environments(cluster, count, *words, **fields):
    return results(cluster, cluster.submit([*PRINT_ENV, *words], gang=True, count=count, **fields))


def column(envs, name):
    return [env.get(name) for env in envs]


def stand_in_tracker(folder, script):
    path = folder / "python"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return {"tracker": "xgboost", "tracker_python": str(path)}


def test_members_know_their_places_and_agree_on_their_peers(pair):
    envs = environments(pair, 4, per_node=2, resources={"cpu": 3})

    assert column(envs, "FAIRGRANT_NODE") == ["a", "a", "b", "b"]
    for name in ("FAIRGRANT_RANK", "RANK", "PET_NODE_RANK"):
        assert column(envs, name) == list("0123")
    for name in ("FAIRGRANT_LOCAL_RANK", "LOCAL_RANK"):
        assert column(envs, name) == list("0101")
    assert column(envs, "NODE_RANK") == list("0011")
    (peers,) = set(column(envs, "FAIRGRANT_PEERS"))
    (master,) = {f"{env['MASTER_ADDR']}:{env['MASTER_PORT']}" for env in envs}
    (coordinator,) = set(column(envs, "JAX_COORDINATOR_ADDRESS"))
    assert len({*peers.split(","), master, coordinator}) == 6
    for rank, env in enumerate(envs):
        assert (env["FAIRGRANT_SIZE"], env["WORLD_SIZE"], env["LOCAL_WORLD_SIZE"]) == ("4", "4", "2")
        assert (env["OMP_NUM_THREADS"], env["GLOO_SOCKET_IFNAME"]) == ("3", "lo")
        assert json.loads(env["TF_CONFIG"]) == {
            "cluster": {"worker": peers.split(",")},
            "task": {"type": "worker", "index": rank},
        }


def test_local_rank_indexes_the_gpus_that_a_member_sees(pair):
    envs = environments(pair, 2, resources={"gpu": 1})
    assert column(envs, "CUDA_VISIBLE_DEVICES") == ["0,1", "0,1"]
    for name in ("FAIRGRANT_DEVICES", "LOCAL_RANK", "JAX_LOCAL_DEVICE_IDS"):
        assert column(envs, name) == ["0", "1"]


@pytest.mark.parametrize(("words", "fields"), [(["torchrun"], {}), ([], {"own_gpus": True})])
def test_a_member_that_would_take_the_first_gpu_sees_only_its_own(pair, words, fields):
    envs = environments(pair, 2, *words, resources={"gpu": 1}, **fields)
    assert column(envs, "CUDA_VISIBLE_DEVICES") == column(envs, "FAIRGRANT_LOCAL_RANK") == ["0", "1"]
    assert column(envs, "LOCAL_RANK") == ["0", "0"]


def test_torchrun_gets_a_worker_for_each_gpu_and_threads_for_each_worker(pair):
    envs = environments(pair, 2, "torchrun", resources={"gpu": 2, "cpu": 6})
    assert column(envs, "PET_NPROC_PER_NODE") == ["2", "2"]
    assert column(envs, "MKL_NUM_THREADS") == ["3", "3"]


def test_the_jobs_own_variables_are_kept(pair, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['CUSTOMIZED'] = 'yes'")
    env = {"PYTHONPATH": str(tmp_path), "GLOO_SOCKET_IFNAME": "ib0", "MASTER_PORT": "1"}
    env |= {"https_proxy": "http://127.0.0.1:1", "no_proxy": "inside"}
    names = ["CUSTOMIZED", "GLOO_SOCKET_IFNAME", "MASTER_PORT", "no_grpc_proxy"]
    job = submit(pair, f"say([os.environ[name] for name in {names}])", 1, env=env)
    assert results(pair, job) == [["yes", "ib0", "1", "inside,127.0.0.1"]]


def test_two_gangs_on_one_host_both_form_on_different_ports(pair):
    gate = pair.gate()
    source = f"""
        import socket
        ports = [int(os.environ["FAIRGRANT_PEERS"].split(",")[rank].rpartition(":")[2])]
        ports += [] if rank else [int(os.environ["MASTER_PORT"])]
        listeners = [socket.create_server(("127.0.0.1", port)) for port in ports]
        os.system({f"{gate.mark}; {gate.block}"!r})
        say(ports)
    """
    jobs = [submit(pair, source, 3, exclude=["b"]) for _ in range(2)]
    gate.wait_for_starts(6)
    gate.open()
    assert len({port for job in jobs for ports in results(pair, job) for port in ports}) == 8


def test_a_member_that_does_not_arrive_fails_the_gang_by_name_and_none_starts(pair):
    gate = pair.gate()
    environments(pair, 2, per_node=1)  # so that the runner on `a` is warm
    pair.agents["b"].freeze()
    try:
        job = pair.submit(gate.command(), gang=True, count=2, per_node=1, rendezvous_timeout="2s")
        wait_until(lambda: pair.attempts(job, task=0, state="cancelled"), "rank 0 to be stopped")
    finally:
        pair.agents["b"].thaw()

    rank, reason, message = first_failure(pair, job)
    assert (rank, reason) == (1, "rendezvous_timeout")
    assert "rank 1 on b did not arrive within 2s" in message
    assert gate.starts() == []


def test_nobody_starts_before_the_tracker_which_stays_until_the_last_member_has_exited(pair, tmp_path):
    starting, others = pair.gate(), pair.gate()
    script = f'{starting.mark}; {starting.block}; echo 9091 3.0 > "$FAIRGRANT_TRACKER_FILE"; exec sleep 600'
    command = f"{others.mark}; [ $RANK = 0 ] || {others.block}; echo $FAIRGRANT_XGBOOST"
    tracker = stand_in_tracker(tmp_path, script.replace("$FAIRGRANT_TASK $FAIRGRANT_ATTEMPT", "0 0"))
    job = pair.submit(["sh", "-c", command], gang=True, count=11, **tracker)
    (started,) = starting.wait_for_starts(1)
    assert others.starts() == []

    starting.open()
    (first,) = [start for start in others.wait_for_starts(11) if start.task == 0]
    wait_until(lambda: not is_alive(first.pid), "rank 0 to exit")
    pair.wait(pair.submit(["true"]))
    assert is_alive(started.pid)

    others.open()
    arguments = results(pair, job)
    assert arguments[2] == {"dmlc_tracker_uri": "127.0.0.1", "dmlc_tracker_port": 9091, "dmlc_task_id": "02"}
    assert not is_alive(started.pid)


def test_a_tracker_that_cannot_start_fails_the_gang_and_says_why(pair, tmp_path):
    job = pair.submit(["true"], gang=True, count=2, **stand_in_tracker(tmp_path, "echo no xgboost; exit 1"))
    rank, reason, message = first_failure(pair, job)
    assert (rank, reason) == (0, "tracker_error")
    assert "--tracker-python" in message
    assert pair.logs(job, stream="stderr") == b"no xgboost\n"

    job = pair.submit(["true"], gang=True, count=2, tracker="xgboost", tracker_python="/absent/python")
    assert "cannot run '/absent/python'" in first_failure(pair, job)[2]


def test_a_tracker_that_hangs_is_killed_at_the_rendezvous_timeout(pair, tmp_path):
    tracker = stand_in_tracker(tmp_path, f"echo $$ > {tmp_path}/pid; exec sleep 600")
    job = pair.submit(["true"], gang=True, count=1, rendezvous_timeout=2, **tracker)
    assert first_failure(pair, job)[:2] == (0, "rendezvous_timeout")
    assert not is_alive((tmp_path / "pid").read_text())


def test_a_gang_with_a_tracker_publishes_every_output(pair, tmp_path):
    tracker = stand_in_tracker(tmp_path, 'echo 9091 3.0 > "$FAIRGRANT_TRACKER_FILE"; exec sleep 600')
    command = ["sh", "-c", "echo $RANK > {output}"]
    job = pair.submit(command, gang=True, count=2, output=f"{tmp_path}/out/{{index}}", **tracker)
    assert pair.wait(job)["state"] == "succeeded"
    assert sorted(path.read_text() for path in (tmp_path / "out").iterdir()) == ["0\n", "1\n"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tracker": "xgboost"}, "tracker: this is for gangs"),
        ({"rendezvous_timeout": "1m"}, "rendezvous_timeout: this is for gangs"),
        ({"gang": True, "tracker_python": "python"}, "this gang has no tracker"),
        ({"gang": True, "tracker": "mpi"}, "'xgboost' or 'federated'"),
    ],
)
def test_settings_that_cannot_apply_are_refused(pair, fields, words):
    reply = pair.api.post("/jobs", json={"command": ["true"], **fields})
    assert reply.status_code == 422
    assert words in reply.json()["detail"]


def test_the_command_line_sets_every_setting_of_a_launch(pair):
    options = "--gang --count 2 --tracker XGBoost --tracker-python py --own-gpus --rendezvous-timeout 5m"
    job = int(pair.cli("submit", "--hold", *options.split(), "--", "true").stdout)
    expected = {"tracker": "xgboost", "tracker_python": "py", "own_gpus": True, "rendezvous_timeout": 300}
    assert expected.items() <= pair.job(job)["stages"][0].items()
    assert pair.api.post("/jobs", json=pair.get(f"/jobs/{job}/spec") | {"held": True}).status_code == 201


def test_the_rendezvous_survives_a_restart_of_the_server_on_either_side_of_the_release(cluster, tmp_path):
    link, starting, gate = cluster.link(), cluster.gate(), cluster.gate()
    cluster.add_agent("a")
    cluster.add_agent("b", url=link.url)
    script = (
        f'echo 0 0 a $$ >> {tmp_path}/up; {starting.block}; echo 1 3 > "$FAIRGRANT_TRACKER_FILE"; sleep 600'
    )
    command = ["sh", "-c", f'{gate.mark}; echo \\"$FAIRGRANT_PEERS\\"']
    job = cluster.submit(command, gang=True, count=2, per_node=1, **stand_in_tracker(tmp_path, script))
    wait_until((tmp_path / "up").exists, "the tracker to start")
    cluster.restart()
    # By the time that it has run a task, `b` has said again that its member has arrived.
    cluster.wait(cluster.submit(["sleep", "0.2"], exclude=["a"]))

    link.cut()
    starting.open()
    (first,) = gate.wait_for_starts(1)
    wait_until(lambda: not is_alive(first.pid), "rank 0 to exit")
    assert rows(cluster)["rosters"] == 1
    cluster.restart()
    link.mend()

    assert len(set(results(cluster, job))) == 1
    assert [(start.task, start.attempt) for start in gate.starts()] == [(0, 1), (1, 1)]
    wait_for_no_rows(cluster)
