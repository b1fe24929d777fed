"""Pools against a real Slurm."""

import json
import os
import shutil
import sys

import pytest

from fairgrant import Refused
from tests.dashboard.visitor import Visitor, words
from tests.harness import Cluster, wait_until

QUICK = {"idle_timeout": 1, "trust_everyone": True}
SECRETS = {"PGPASSWORD": "the-databases-password", "SLURM_JWT": "the-servers-jwt"}


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory, slurm):
    with Cluster(tmp_path_factory.mktemp("pools 100%j")) as cluster:
        yield cluster.start(env=slurm.variables | SECRETS | {"SBATCH_PARTITION": "absent"})


@pytest.fixture
def cluster(_cluster, slurm):
    yield _cluster
    _cluster.cancel_all()
    for pool in _cluster.client.pools():
        _cluster.client.remove_pool(pool["name"])
    assert_nothing_is_left(_cluster, slurm, pools=True)


def assert_nothing_is_left(cluster, slurm, *, pools=False):
    wait_until(lambda: not slurm.jobs(), "Slurm's jobs to end")
    wait_until(lambda: not cluster.items("/nodes", all=True), "the nodes to be forgotten")
    wait_until(lambda: not any(each["node"] for each in cluster.client.tokens()), "the tokens to be revoked")
    wait_until(lambda: not (pools and cluster.client.pools()), "the pools to go")
    assert "Traceback" not in cluster.server.output()


def reasons(cluster, job):
    return {each["code"]: each["message"] for each in cluster.get(f"/jobs/{job}/why")["reasons"]}


def test_a_thousand_short_tasks_start_a_pool_finish_and_leave_no_slurm_job_behind(cluster, slurm):
    before = slurm.jobs(ended=True)
    size = [
        "--cpu",
        "2",
        "--memory",
        "1G",
        "--max-agents",
        "3",
        "--idle-timeout",
        "1s",
        "--time-limit",
        "10m",
    ]
    cluster.cli("pools", "set", "hpc", *size, "--", "-p", "short")
    job = cluster.submit(["sh", "-c", "echo {index} >> done"], count=1000)
    assert cluster.wait(job)["tasks"]["succeeded"] == 1000
    assert sorted(map(int, (cluster.work / "done").read_text().split())) == list(range(1000))
    assert_nothing_is_left(cluster, slurm)
    wait_until(lambda: cluster.client.pool("hpc")["state"] == "idle")
    submitted = slurm.jobs(ended=True).keys() - before.keys()
    allocations = cluster.client.pool("hpc")["allocations"]
    assert len(submitted) == 3
    assert {each["id"]: each["state"] for each in allocations} == dict.fromkeys(submitted, "ended")
    assert {each["node"] for each in cluster.attempts(job)} <= {each["node"] for each in allocations}


def test_an_agent_is_as_the_pool_says_and_no_secret_or_text_goes_astray(cluster, slurm):
    label = 'a\'b "$(touch hacked)"\n#SBATCH --hold\nTOKEN'
    setup = "\ufeff#SBATCH --hold\r\nexport FROM_SETUP=yes\r\n"
    resources = {"cpu": 3, "memory": "700M", "gpu": 1, "licence": 2}
    cluster.client.set_pool(
        "x", resources=resources, labels={"k": label}, setup=setup, time_limit="30m", **QUICK
    )
    gate = cluster.gate()
    show = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    held, shown = cluster.submit(gate.command()), cluster.submit(show, require={"pool": "x"})
    cluster.wait(shown)
    seen = json.loads(cluster.logs(shown))
    assert seen["FROM_SETUP"] == "yes"
    assert [name for name in seen if name.startswith(("SLURM", "SBATCH"))] == ["SLURM_CONF"]

    (node,), (job,) = cluster.client.nodes(), slurm.jobs()
    assert node["capacity"] == {**resources, "memory": 700 << 20}
    assert (node["labels"]["k"], bool(node["ends_at"])) == (label, True)
    assert "LEFT" in cluster.cli("nodes").stdout
    described = slurm.run("scontrol", "show", "job", job).stdout
    assert "TimeLimit=00:30:00" in described
    token = slurm.run("scontrol", "write", "batch_script", job, "-").stdout.split()[-2]
    assert cluster.api_for(token).get("/me").json()["role"] == "agent"
    everywhere = described + json.dumps(seen) + "".join(map(command_line, os.listdir("/proc")))
    assert not [
        each
        for each in (token, cluster.admin_token, cluster.agent_token, *SECRETS.values())
        if each in everywhere
    ]

    too_long = cluster.submit(["true"], time_limit="29m")
    assert list(reasons(cluster, too_long)) == ["node_ends_soon", "pool_unsuited"]
    cluster.client.remove_pool("x")
    assert cluster.client.pool("x")["state"] == "removing"
    gate.open()
    assert [each["state"] for each in cluster.attempts(cluster.wait(held)["id"])] == ["succeeded"]
    assert_nothing_is_left(cluster, slurm, pools=True)
    assert cluster.api_for(token).get("/me").status_code == 401
    assert not (cluster.home / "hacked").exists()
    wait_until(lambda: not list((cluster.data / "pools").glob("x-*")), "the log to be removed")


def command_line(pid):
    try:
        with open(f"/proc/{pid}/cmdline", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def test_queued_jobs_say_why_and_go_when_the_work_or_the_pool_does(cluster, slurm):
    cluster.client.set_pool("later", arguments=["--begin=now+1hour"], **QUICK)
    one, two = cluster.submit(["true"]), cluster.submit(["true"])
    wait_until(lambda: "2 queued in slurm (BeginTime)" in reasons(cluster, one).get("pool_starting", ""))
    assert "no_nodes" not in reasons(cluster, one)
    cluster.act(two, "cancel")
    wait_until(lambda: len(slurm.jobs()) == 1)
    assert cluster.cli("pools", "remove", "later", "--force").stderr == "Pool later is removed.\n"


def test_failures_are_shown_with_their_cause(cluster):
    user = cluster.add_user("ana")
    admin, ana = (Visitor(cluster.url).sign_in(token) for token in (cluster.admin_token, user))
    fields = {"name": "hpc", "arguments": "--partition nowhere", "idle_timeout": "1s", "trust_everyone": "on"}
    assert "could be seconds or minutes" in words(admin.send_form("new-pool", **fields, time_limit="30"))
    assert "Pool hpc" in words(admin.send_form("new-pool", **fields))
    job = cluster.submit(["true"])
    wait_until(lambda: "pool_failing" in reasons(cluster, job))
    for text in (ana.words("nodes"), ana.words(f"jobs/{job}"), cluster.cli("pools").stdout):
        assert "invalid partition specified: nowhere" in text

    broken = {"arguments": "", "setup": "echo '<b>no such module</b>' >&2; false"}
    admin.send_form("pools/hpc/edit", **admin.form("pools/hpc/edit") | broken)
    failure = wait_until(lambda: (found := cluster.client.pool("hpc")["failure"]) and found["log"] and found)
    assert "ended before its agent arrived (FAILED" in failure["message"]
    for text in (admin.words("nodes"), admin.words("pools/hpc"), cluster.cli("pools", "show", "hpc").stdout):
        assert "<b>no such module</b>" in text
    assert "no such module" not in ana.text("pools/hpc") + cluster.api_for(user).get("/pools").text

    cluster.cli("pools", "set", "hpc", "--unset", "setup")
    assert cluster.wait(job)["state"] == "succeeded"
    wait_until(lambda: cluster.client.pool("hpc")["failure"] is None)
    assert cluster.client.audit(action="pool", limit=1)[0]["detail"] == {
        "before": {"setup": broken["setup"]},
        "after": {"setup": ""},
    }
    admin.close()
    ana.close()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"arguments": ["job.sh"]}, "not an option of sbatch"),
        ({"arguments": ["--", "job.sh"]}, "not an option of sbatch"),
        ({"arguments": ["-t", "30"]}, "set the pool's time limit"),
        ({"arguments": ["--nodes=2"]}, "one agent on one node"),
        ({"resources": {"memory": 4000}}, "give a unit"),
        ({"resources": {"cpu": 0.5}}, "whole number"),
        ({"labels": {"pool": "x"}}, "always the pool's name"),
        ({"time_limit": 30}, "time_limit"),
        ({"server_url": "head"}, "not a URL"),
        ({"provider": "pbs"}, "no provider 'pbs'; it has slurm"),
        ({"max_agent": 3}, "did you mean 'max_agents'"),
    ],
)
def test_bad_settings_are_refused(cluster, settings, cause):
    with pytest.raises(Refused, match=cause):
        cluster.client.set_pool("bad", **settings)
    assert cluster.client.pools() == []


def test_a_server_killed_inside_sbatch_neither_leaks_nor_doubles_the_job(
    make_cluster, database_url, slurm, tmp_path
):
    """On PostgreSQL it is a standby that finds the job."""
    (programs := tmp_path / "programs").mkdir()
    (programs / "sbatch").write_text(f'#!/bin/sh\n{shutil.which("sbatch")} "$@" && kill -9 $PPID\n')
    (programs / "sbatch").chmod(0o755)
    cluster = make_cluster(database=database_url)
    cluster.start(env=slurm.variables | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"})
    standby = database_url.startswith("postgresql") and cluster.add_standby(env=slurm.variables)
    before, job = slurm.jobs(ended=True), cluster.submit(["true"], held=True)
    urls = f"{cluster.url},{standby.url}" if standby else None
    cluster.client.set_pool("hpc", server_url=urls, arguments=["--hold"], **QUICK)
    cluster.act(job, "release")
    cluster.server.wait()
    cluster.follow(standby) if standby else cluster.start(env=slurm.variables)

    (submitted,) = slurm.jobs()
    wait_until(lambda: [each["id"] for each in cluster.get("/pools/hpc")["allocations"]] == [submitted])
    slurm.run("scontrol", "release", submitted)
    assert cluster.wait(job)["state"] == "succeeded"
    assert slurm.wait(submitted) == ["COMPLETED"]
    wait_until(lambda: cluster.get("/pools/hpc")["state"] == "idle")
    assert slurm.jobs(ended=True).keys() - before.keys() == {submitted}
