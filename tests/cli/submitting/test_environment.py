"""A task gets its submitter's environment, umask and limits, and the values are never shown or kept."""

import json
import subprocess
import sys

import pytest
from sqlalchemy import select

from fairgrant import Executor, Refused
from fairgrant.store.tables import environments, jobs
from tests.dashboard.visitor import Visitor
from tests.harness import wait_until
from tests.harness.sql import connect

SECRETS = {
    "HF_TOKEN": "hidden-1",
    "AWS_SECRET_ACCESS_KEY": "hidden-2",
    "PGPASSWORD": "hidden-3",
    "OPENAI_API_KEY": "hidden-4",
    "DATABASE_URL": "postgresql://me:hidden-5@db/x",
}
PLAIN = {"CONDA_PREFIX": "/envs/plain-value", "TOKENIZERS_PARALLELISM": "false", "MAX_TOKENS": "9"}
SESSION = {"SSH_AUTH_SOCK": "/run/agent", "TMUX": "x", "CUDA_VISIBLE_DEVICES": "7"}


def seen(cluster, *options, **variables):
    lines = cluster.cli("run", *options, "--", "env", "-0", env=variables).stdout.split("\0")
    return dict(line.split("=", 1) for line in lines if line)


def test_a_command_gets_all_but_secrets_and_the_session(live):
    found = seen(live, **SECRETS, **PLAIN, **SESSION, OMP_NUM_THREADS="64", TMPDIR="/only/on/my/machine")
    assert (
        found.items()
        >= {**PLAIN, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "TMPDIR": "/tmp"}.items()
    )
    assert not found.keys() & {*SECRETS, "SSH_AUTH_SOCK", "TMUX", "FAIRGRANT_TOKEN"}
    assert seen(live, "--env", "HF_TOKEN", **SECRETS)["HF_TOKEN"] == "hidden-1"
    assert "CONDA_PREFIX" not in seen(live, "--no-inherit-env", **PLAIN)
    assert "CONDA_PREFIX" not in seen(live, "--ship", **PLAIN)


def test_the_program_is_found_on_the_submitters_path_from_python_too(live, monkeypatch):
    (live.work / "bin").mkdir()
    (live.work / "bin/mine").write_text("#!/bin/sh\necho $HF_TOKEN")
    (live.work / "bin/mine").chmod(0o755)
    monkeypatch.setenv("PATH", f"{live.work}/bin", prepend=":")
    monkeypatch.setenv("HF_TOKEN", "named")
    assert live.client.submit(["mine"], env={"HF_TOKEN": None}).wait(60).logs() == b"named\n"
    with Executor(1, client=live.client) as pool:
        assert pool.submit(subprocess.check_output, "mine").result(60) == b"\n"


def test_secrets_are_named_and_no_value_is_ever_shown(live):
    (live.work / "job.sh").write_text("#!/bin/sh\n#SBATCH -o none\n[ $PGPASSWORD ] && exit 3")
    variables = SECRETS | PLAIN
    failed = live.cli("run", "--env", "HF_TOKEN", "--", "false", env=variables, check=False)
    assert live.cli("run", "job.sh", env=variables, check=False).returncode == 3, "a script takes secrets too"
    dry = [live.cli("submit", "--dry-run", *more, "--", "false", env=variables) for more in ([], ["--json"])]
    script, command = (job.id for job in live.client.jobs(limit=2))
    visitor = Visitor(live.url).sign_in(live.admin_token)
    naming = [failed.stderr, dry[0].stderr, live.cli("show", command).stdout, visitor.text(f"jobs/{command}")]
    assert all("OPENAI_API_KEY" in text for text in naming)
    texts = [*naming, dry[1].stdout, live.api.get("/jobs").text]
    for job in (script, command):
        texts += [live.api.get(f"/jobs/{job}/spec").text, visitor.text(f"jobs/new?clone={job}")]
        texts += [live.cli("show", job, "--json").stdout, visitor.text(f"jobs/{job}")]
    assert not [text for text in texts if "hidden-" in text or "plain-value" in text]


def test_values_are_stored_once_and_erased_on_success_or_after_30_days(make_cluster, database_url):
    cluster = make_cluster(database=database_url).start()

    def submit(program, value):
        return cluster.submit([program], submitter={"env": {"A": value}})

    def stored():
        with connect(database_url) as sql:
            return sorted(json.loads(text)["A"] for text in sql.scalars(select(environments.c.variables)))

    good, twin, old, recent = (
        submit("true", "1"),
        submit("true", "1"),
        submit("false", "2"),
        submit("false", "3"),
    )
    assert stored() == ["1", "2", "3"]
    cluster.restart().add_agent("a")
    assert [cluster.wait(job)["submitter"]["erased"] for job in (good, twin, old)] == [True, True, False]
    cluster.wait(recent)
    assert stored() == ["2", "3"]

    cluster.server.stop()
    with connect(database_url) as sql:
        for job, days in ((old, 31), (recent, 29)):
            sql.execute(
                jobs.update().where(jobs.c.id == job).values(ended_at=jobs.c.ended_at - days * 86_400)
            )
        sql.commit()
    cluster.start()
    wait_until(lambda: stored() == ["3"])
    assert cluster.api.post(f"/jobs/{old}/retry").json()["code"] == "environment_erased"
    cluster.client.job(recent).remove()
    assert stored() == []


def test_the_umask_and_limits_travel_and_do_not_outlast_the_task(live):
    report = "touch private; mkdir -p sub; ulimit -n; ulimit -t"
    line = 'umask 077; ulimit -S -n 100; ulimit -S -t 500; exec "$@"'
    run = [sys.executable, "-m", "fairgrant", "run", "--count", "8", "--", "sh", "-c", report]
    done = subprocess.run(["sh", "-c", line, "-", *run], env=live.env(), cwd=live.work, capture_output=True)
    assert done.stdout.split() == [b"100", b"500"] * 8, done.stderr
    assert (live.work / "private").stat().st_mode & 0o777 == 0o600
    after = live.submit(["sh", "-c", "umask; ulimit -t"], count=8)
    live.wait(after)
    assert {live.logs(after, task=task) for task in range(8)} == {
        subprocess.check_output(["sh", "-c", "umask; ulimit -t"])
    }


def test_placeholders_work_in_variables(live):
    options = ["--grid", "lr=1,2", "--env", "RUN=lr{lr}", "--env", "OUT={output}", "--output", "{lr}.txt"]
    live.cli(
        "run",
        *options,
        "--env",
        "AS_IS",
        "--",
        "sh",
        "-c",
        'echo $RUN $AS_IS > "$OUT"',
        env={"AS_IS": "{lr}"},
    )
    assert [(live.work / f"{lr}.txt").read_text() for lr in (1, 2)] == ["lr1 {lr}\n", "lr2 {lr}\n"]


def test_a_near_miss_is_refused_by_name_and_can_be_escaped(live):
    for fields in ({"command": ["echo", "{lrr}"]}, {"command": ["env"], "env": {"A": "{LR}"}}):
        with pytest.raises(Refused, match=r"is close to \{lr\}"):
            live.client.submit(grid={"lr": [1]}, **fields)
    with pytest.raises(Refused, match=r"is close to \{item\}"):
        live.client.submit(["echo", "{itme}"], items=["a"])
    job = live.client.submit(["echo", "{{lrr}}", "{print}", "{lr}"], grid={"lr": [1]})
    assert job.wait(60).logs() == b"{lrr} {print} 1\n"


def test_a_clone_takes_the_first_jobs_environment_or_says_that_it_cannot(live):
    visitor = Visitor(live.url).sign_in(live.admin_token)
    failed, done = (
        live.submit(["sh", "-c", f"echo $A; exit {it}"], submitter={"env": {"A": "b"}}) for it in (1, 0)
    )
    live.wait(failed), live.wait(done)
    assert ["no-environment" in visitor.text(f"jobs/new?clone={it}") for it in (failed, done)] == [
        False,
        True,
    ]
    visitor.send_form(f"jobs/new?clone={failed}", command="printenv A")
    assert live.client.jobs(limit=1)[0].wait(60).logs() == b"b\n"
