"""Tasks under real accounts, run by an agent that is root."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from fairgrant import Client, Executor
from tests.harness import is_alive, wait_until
from tests.isolation import machine
from tests.isolation.machine import IDS, LAB

ANA = IDS["ana"]


@pytest.fixture
def vault(lab, tmp_path):
    """A folder that anyone may enter and only root may change, with a file that only root may read."""
    folder = lab.folder / tmp_path.name
    folder.mkdir(mode=0o755)
    (folder / "secret").write_text("0.25\n")
    (folder / "secret").chmod(0o600)
    return folder


def first_line(lab, job):
    return wait_until(lambda: lab.logs(job).decode().partition("\n")[0], "the task to print").split()


def test_a_task_has_its_accounts_ids_groups_and_home_and_none_of_roots_variables(lab):
    script = "grep -E '^(Uid|Gid|Groups|CapPrm|SigBlk|SigIgn)' /proc/self/status >/dev/stderr; env"
    done = lab.run_as("ana", script, env={"OWN": "1"})

    status = {line.split(":")[0]: line.split()[1:] for line in done["stderr"].splitlines()}
    assert status.pop("Uid") == status.pop("Gid") == [str(ANA)] * 4
    assert status.pop("Groups") == [str(ANA), str(LAB)]
    # glibc keeps signals 32 and 33 for itself, and its posix_spawn leaves them ignored.
    assert int(status.pop("SigIgn")[0], 16) & ~(0b11 << 31) == 0
    assert status == {name: ["0" * 16] for name in ("CapPrm", "SigBlk")}
    env = dict(line.split("=", 1) for line in done["stdout"].splitlines())
    assert env["HOME"] == env["PWD"] == str(lab.folder / "ana")
    assert [env[name] for name in ("USER", "SHELL", "OWN", "LC_TIME")] == ["ana", "/bin/dash", "1", "C"]
    assert "hush" not in done["stdout"]
    assert lab.agent_token not in done["stdout"]


def test_a_task_can_read_neither_the_agents_token_nor_the_others_files(lab):
    shared = lab.folder / "shared"
    shared.mkdir()
    shared.chmod(0o1777)
    assert lab.run_as("ben", f"echo his > notes; echo his > {shared}/notes")["exit_code"] == 0
    bens = lab.submit_as(
        "ben", 'echo 0.5 > "$FAIRGRANT_PROGRESS"; echo $$ $FAIRGRANT_PROGRESS; exec sleep 600'
    )
    pid, progress = first_line(lab, bens)
    files = [
        lab.token_file,
        f"/proc/{lab.agents['n'].pid}/environ",
        lab.folder / "state-n/identity.json",
        lab.data / "fairgrant.db",
        lab.folder / "ben/notes",
        shared / "notes",
        f"/proc/{pid}/environ",
        progress,
    ]
    assert all(Path(each).read_bytes() for each in files)

    done = lab.run_as("ana", f"LC_ALL=C cat {' '.join(map(str, files))} /proc/$PPID/environ")
    assert done["stdout"] == ""
    assert done["stderr"].count("Permission denied") == len(files) + 1


def test_a_task_cannot_signal_its_runner_and_so_meets_its_time_limit(lab):
    script = "while :; do kill -STOP $PPID || kill -KILL $PPID || echo refused; sleep 0.01; done 2>/dev/null"
    done = lab.run_as("ana", script, time_limit=1, grace=0)
    assert done["reason"] == "time_limit"
    assert set(done["stdout"].split()) == {"refused"}


def test_a_working_folder_and_a_program_are_reached_with_the_accounts_rights(lab):
    (lab.folder / "ben/open").mkdir(mode=0o755)
    done = lab.run_as("ana", "true", cwd=str(lab.folder / "ben/open"))
    assert done["reason"] == "bad_cwd"
    assert "as ana: Permission denied" in done["message"]

    done = lab.run_as("ana", "", command=[str(lab.folder / "ben/open/tool")])
    assert done["reason"] == "bad_command"
    assert "Permission denied" in done["message"]
    assert "was not found on PATH" in lab.run_as("ana", "", command=["no-such-tool"])["message"]


def test_outputs_belong_to_the_account_and_are_skipped_once_they_exist(lab):
    fields = {"output": "made/here/out", "skip_existing": True}
    assert lab.run_as("ana", "mkdir {output}; echo 1 > {output}/a", **fields)["state"] == "succeeded"
    made = [lab.folder / "ana/made", *(lab.folder / "ana/made").rglob("*")]
    assert [(path.name, path.stat().st_uid) for path in made] == [
        (n, ANA) for n in ("made", "here", "out", "a")
    ]
    assert lab.run_as("ana", "false {output}", **fields)["reason"] == "output_exists"

    # Root would find it there, and so tell ben of a file that he cannot see.
    theirs = {"output": str(lab.folder / "ana/made/here/out"), "skip_existing": True}
    assert lab.run_as("ben", "true {output}", **theirs)["reason"] == "output_error"


def test_no_link_makes_root_write_or_remove_for_a_task(lab, vault):
    assert lab.run_as("ana", f"ln -s {vault} way")["exit_code"] == 0
    assert lab.run_as("ana", "echo x > {output}", output="way/secret")["reason"] == "output_error"

    # The output's folder becomes a link while the task runs, and a private folder of that name waits there.
    pause = f"until [ -e {vault}/go ]; do sleep 0.02; done"
    script = f"basename $(dirname {{output}}); {pause}; mv out was; ln -s {vault} out"
    job = lab.submit_as("ana", script, output="out/secret")
    planted = vault / first_line(lab, job)[0] / "secret"
    planted.parent.mkdir(mode=0o755)
    planted.write_text("planted")
    (vault / "go").touch()
    lab.wait(job)
    assert lab.attempts(job)[-1]["reason"] == "output_error"
    assert ((vault / "secret").read_text(), planted.read_text()) == ("0.25\n", "planted")


def test_progress_is_read_and_cleared_with_the_accounts_rights(lab, vault):
    (vault / "secret").rename(vault / "progress")
    job = lab.submit_as("ana", 'echo 50% > "$FAIRGRANT_PROGRESS"; echo $FAIRGRANT_PROGRESS; exec sleep 600')
    wait_until(lambda: [each["progress"] for each in lab.attempts(job)] == [0.5], "progress")
    scratch = Path(first_line(lab, job)[0]).parent
    lab.cancel_all()
    assert not scratch.exists()

    done = lab.run_as(
        "ana", f"d=$(dirname $FAIRGRANT_PROGRESS); rmdir $d; ln -s {vault} $d; echo $d; sleep 0.5"
    )
    Path(done["stdout"].strip()).unlink(missing_ok=True)
    assert done["progress"] != 0.25
    assert (vault / "progress").exists()


@pytest.mark.parametrize("with_agent", [False, True])
def test_what_a_dead_runner_left_is_removed_with_the_accounts_rights(lab, vault, with_agent):
    script = "echo $$ $PPID $(dirname {output} $FAIRGRANT_PROGRESS); exec sleep 600"
    jobs = [lab.submit_as("ana", script, output=f"{name}{with_agent}/x", rerun=False) for name in "ab"]
    pids, runners, private, scratch = zip(*(first_line(lab, job) for job in jobs), strict=True)
    moved, planted = Path(private[1]).parent, vault / Path(private[1]).name
    moved.rename(moved.with_suffix(".was"))
    moved.symlink_to(vault)
    planted.mkdir(mode=0o755)

    if with_agent:
        lab.agents["n"].freeze()
    for runner in runners:
        os.kill(int(runner), signal.SIGKILL)
    if with_agent:
        lab.agents["n"].kill()
        lab.start_agent()
    for job in jobs:
        lab.wait(job)
    assert not any(map(is_alive, pids))
    assert not any(map(os.path.exists, [private[0], *scratch]))
    assert planted.exists()


def test_an_unmapped_users_job_waits_through_a_restart_and_starts_once_they_are_mapped(lab):
    lab.tokens["cy"] = lab.add_user("cy")
    job = lab.submit_as("cy", "id -un")
    assert lab.logs(lab.wait(lab.submit(["id", "-un"]))["id"]) == b"root\n"
    lab.restart()
    assert lab.run_as("ana", "id -un")["stdout"] == "ana\n"
    assert "`fairgrant users set cy --account NAME`" in lab.why(job)["unmapped_user"]
    assert lab.attempts(job) == []
    assert lab.get(f"/jobs/{job}/why")["estimated_start"] is None

    lab.map("cy", account="ben")
    assert lab.job(job)["state"] != "waiting"
    lab.wait(job)
    assert lab.logs(job) == b"ben\n"
    lab.map("cy", role="admin")
    assert lab.run_as("cy", "id -un")["stdout"] == "ben\n"
    lab.map("cy", account=None)
    assert lab.run_as("cy", "id -un", cwd="/")["stdout"] == "root\n"
    lab.map("cy", role="user")
    assert "unmapped_user" in lab.why(lab.submit_as("cy", "true"))


@pytest.mark.parametrize(("account", "cause"), [("gone", "has no account 'gone'"), ("toor", "is root")])
def test_an_account_that_the_node_cannot_use_leaves_the_job_waiting(lab, account, cause):
    user = f"as-{account}"
    lab.tokens[user] = lab.add_user(user, account=account)
    job = lab.submit_as(user, "id -un", rerun=False)
    assert cause in wait_until(lambda: lab.why(job).get("no_account"))
    assert cause in lab.get("/nodes/n")["unusable_accounts"][user]

    lab.map(user, account="ana")
    assert lab.wait(job)["state"] == "succeeded"
    assert lab.logs(job) == b"ana\n"


@pytest.mark.parametrize(
    ("name", "mode", "cause"),
    [
        ("agent.token", 0o644, "could read the agent's token"),
        ("state-n", 0o777, "could change the agent's state"),
    ],
)
def test_nothing_runs_for_an_account_that_could_take_the_agents_place(lab, name, mode, cause):
    path = lab.folder / name
    before = path.stat().st_mode
    path.chmod(mode)
    try:
        job = lab.submit_as("ana", "true")
        assert cause in wait_until(lambda: lab.why(job).get("no_account"))
    finally:
        path.chmod(before)
        lab.api.post("/nodes/n/resume")
    assert lab.wait(job)["state"] == "succeeded"


def test_short_tasks_of_both_users_share_a_few_runners(lab):
    jobs = {user: lab.submit_as(user, "echo $PPID $(id -un)", count=60) for user in IDS}
    runners = set()
    for user, job in jobs.items():
        assert lab.wait(job)["state"] == "succeeded"
        printed = [lab.logs(job, task=task).decode().split() for task in range(0, 60, 5)]
        assert {name for _, name in printed} == {user}
        runners |= {int(pid) for pid, _ in printed}
    assert len(runners) <= 4
    assert {psutil.Process(pid).uids() for pid in runners} == {(0, 0, 0)}


def test_a_gang_and_its_tracker_run_as_the_account(lab):
    tracker = lab.folder / "tracker"
    tracker.write_text('#!/bin/sh\necho 9091 "$(id -un)" > "$FAIRGRANT_TRACKER_FILE"; exec sleep 600\n')
    tracker.chmod(0o755)
    gang = {"gang": True, "count": 2, "tracker": "xgboost", "output": "gang/{index}"}
    script = "echo $(id -un) $FAIRGRANT_XGBOOST_VERSION > {output}"
    assert lab.run_as("ben", script, tracker_python=str(tracker), **gang)["state"] == "succeeded"
    assert [path.read_text() for path in (lab.folder / "ben/gang").iterdir()] == ["ben ben\n"] * 2

    tracker.chmod(0o700)
    job = lab.submit_as("ben", script, tracker_python=str(tracker), **gang)
    lab.wait(job)
    assert "tracker_error" in {each["reason"] for each in lab.attempts(job)}


def test_an_executors_workers_run_as_the_account(lab):
    with (
        Client(url=lab.url, token=lab.tokens["ana"]) as client,
        Executor(1, client=client, cwd=lab.folder / "ana", python=sys.executable) as pool,
    ):
        assert pool.submit(os.getresuid).result(60) == (ANA, ANA, ANA)


def test_an_account_keeps_the_nodes_network_settings_but_no_password(lab):
    script = "echo $NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME $UCX_TLS $http_proxy $https_proxy $ROOTS_SECRET"
    assert lab.run_as("ana", script)["stdout"] == "ib0 lo rc http://127.0.0.1:1\n"


def test_an_agent_that_is_not_root_runs_others_only_when_it_trusts_everyone(lab):
    (lab.folder / "state-plain").mkdir()
    os.chown(lab.folder / "state-plain", ANA, ANA)
    wrapper = [*machine.wrapper(lab.folder), "setpriv", f"--reuid={ANA}", f"--regid={ANA}", "--clear-groups"]
    lab.tokens |= {"dee": lab.add_user("dee"), "eve": lab.add_user("eve", role="admin", account="ben")}

    def findings():
        return " ".join(each["message"] for each in lab.items("/doctor") if each["name"] == "accounts")

    agent = lab.add_agent("plain", env={"FAIRGRANT_AGENT_TRUST_EVERYONE": None}, wrapper=wrapper)
    waiting = [lab.submit_as(user, "id -un", exclude=["n"]) for user in ("ben", "dee")]
    assert [lab.run_as(user, "id -un", exclude=["n"])["stdout"] for user in ("ana", "eve")] == ["ana\n"] * 2
    for job in waiting:
        assert lab.attempts(job) == []
        assert "only as its own account, ana," in lab.why(job)["unmapped_user"]
    assert lab.get("/nodes/plain")["accounts"] == "private"
    assert "dee; give them accounts" in findings()
    agent.stop()

    agent = lab.add_agent("plain", wrapper=wrapper)
    assert [lab.logs(lab.wait(job)["id"]) for job in waiting] == [b"ana\n"] * 2
    assert lab.get("/nodes/plain")["accounts"] == "shared"
    assert "can read its files and tokens" in findings()
    agent.stop()
