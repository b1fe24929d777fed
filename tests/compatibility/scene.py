"""A real cluster that uses every table, stopped in the middle of its work."""

import http.server
import json
import os
import sys
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from fairgrant import Client
from fairgrant.client import submitter
from fairgrant.features.webhooks import store as webhooks
from fairgrant.server.auth import sessions, users
from fairgrant.store import settings, tables
from tests.compatibility import formats
from tests.harness import wait_until
from tests.harness.cluster import checked
from tests.harness.sql import connect

PROGRAM = [
    sys.executable,
    "-c",
    "import socket; socket.gethostname = lambda: 'host.invalid'; from fairgrant.cli import main; main()",
]
# Recordings are public, so every secret in them is a plain placeholder. Later versions need the same ones.
TOKENS = {name: f"placeholder-for-the-token-of-{name}" for name in ("admin", "agent", "ana", "ben")}
_WEBHOOK_SECRET = webhooks.SECRET_PREFIX + "A" * 32
# In place of the environment of whoever records.
SUBMITTER = {"env": {"SITE": "lab"}, "withheld": ["HUB_TOKEN"], "umask": 0o027, "limits": {"nofile": 512}}
AGENTS = {"a": ["--gpu=1", "--label=disk=ssd"], "b": ["--resource=licence=2"]}
# Live tasks end at once under an agent that has LATER set.
BLOCK = '[ -n "$LATER" ] || exec sleep 3600'
MEMBER = """
import os, time
from fairgrant import gang
with gang.join() as group:
    with group.step() as step:
        total = step.allreduce(group.rank + 1, op="sum")
    with group.step() as step:
        if group.rank == 0:
            step.send("unread", to=1)
        print(total, flush=True)
        time.sleep(0 if os.environ.get("LATER") else 3600)
"""


def start(cluster):
    cluster.admin_token, cluster.agent_token, cluster.node_timeout = TOKENS["admin"], TOKENS["agent"], "1h"
    # Stand-ins for a Slurm that refuses every job.
    (programs := cluster.folder / "slurm").mkdir(exist_ok=True)
    for name, script in {"squeue": "true", "sbatch": "echo refused >&2; false"}.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    cluster.start(env={"PATH": f"{programs}{os.pathsep}{os.defpath}"})


def add_agents(cluster, **env):
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    for name, options in AGENTS.items():
        cluster.add_agent(name, *options, cpu=8, gpu=None if name == "a" else 0, env=env, wait=False)
    for name in AGENTS:
        cluster.wait_for_node(name)


def play(cluster):
    """Returns what REST answered at the end."""
    began = datetime.now(UTC)
    start(cluster)
    _configure(cluster)
    add_agents(cluster)
    captured = mock.patch.object(submitter, "capture", return_value=SUBMITTER)
    with captured, Client(cluster.url, TOKENS["ana"]) as ana:
        _ended_work(cluster, ana)
        _failed_pool(cluster.client)
        _live_work(cluster, ana)
        with _half_deleted_job(cluster), _live_driver(ana):
            replies = {path: ask(cluster, path) for path in _questions(cluster, began)}
            assert cluster.server.stop() == 0
            for agent in cluster.agents.values():
                agent.close()
    return replies


def ask(cluster, path):
    reply = checked(cluster.api.get(path))
    return reply.json() if reply.headers["content-type"] == "application/json" else reply.content.hex()


def _configure(cluster):
    admin = cluster.client
    admin.add_user("ana", groups=["bio"])
    admin.add_user("ben", role="admin", account="ben")
    admin.webhook_secret("ana")
    admin.sign_in_link()
    admin.set_queue("lab", weight=2, max={"cpu": "90%"})
    admin.set_queue("lab.bio", policy="fifo", max_running_jobs=50)
    admin.set_queue("urgent", min={"gpu": 1}, preempt_after="0.1s")
    admin.set_settings(max_waiting_jobs={"ana": 500})

    cluster.server.stop()
    with connect(formats.database_of(cluster)) as sql:
        for name in ("ana", "ben"):
            theirs = tables.tokens.update().where(tables.tokens.c.owner == name)
            sql.execute(theirs.values(digest=users.digest(TOKENS[name])))
        sql.execute(sessions.sessions.update().values(digest="0" * 64))
        sql.execute(tables.metadata.tables["webhook_secrets"].update().values(secret=_WEBHOOK_SECRET))
        settings.put(sql, settings.TASK_KEY, "0" * 64)
    for name in AGENTS:
        (state := cluster.folder / f"state-{name}").mkdir(mode=0o700)
        (state / "identity.json").write_text(json.dumps({"agent": name * 32, "cluster": None, "run": 0}))
    start(cluster)


def _shell(client, name, script, *arguments, **fields):
    return client.submit(["sh", "-c", script, *arguments], name=name, cwd=None, **fields)


def _ends(job, state="succeeded"):
    assert job.wait(120).state == state, job.attempts()


def _failed_pool(admin):
    admin.set_pool("hpc", resources={"cpu": 2, "memory": "1G"}, labels={"site": "far"}, arguments=["-pshort"])
    job = _shell(admin, "pooled", "true", require={"site": "far"})
    wait_until(lambda: admin.pool("hpc")["failure"], "the pool to fail")
    _ends(job.cancel(), "cancelled")
    admin.set_pool("hpc", max_agents=0)


def _ended_work(cluster, ana):
    _ends(_shell(ana, "items", 'echo "$0"; echo $K >&2', "{item}", items=["é", "b c"], env={"K": "v"}))
    _ends(_shell(ana, "grid", 'echo 1 > "$0"', "{output}", grid={"x": [1, 2]}, output="{x}.txt"))
    _ends(_shell(ana, "logs in files", r"seq 20000; printf '\377\000' >&2", queue="lab.bio"))
    (shipped := cluster.folder / "shipped").mkdir()
    (shipped / "in").write_text("shipped\n")
    _ends(ana.submit(["cp", "in", "{output}"], name="shipped", cwd=shipped, ship=True, output="out"))
    _ends(_shell(ana, "timed out", "sleep 60", time_limit=0.1), "failed")
    _ends(_shell(ana, "cancelled", "true", held=True).cancel(), "cancelled")
    stages = [{"name": "one", "command": ["false"]}, {"name": "two", "command": ["true"], "after": ["one"]}]
    _ends(ana.submit(stages=stages, name="stages", cwd=None, idempotency_key="once"), "failed")
    straggle = '[ "$FAIRGRANT_ATTEMPT" != 1 ] || sleep 600'
    _ends(_shell(ana, "copied", straggle, speculate={"after": 0.1, "min_age": 0, "max_per_task": 1}))

    # It is delivered now, so that no later server calls a port that is long gone.
    with _receiver() as host:
        cluster.client.set_settings(webhook_hosts=[host])
        hooked = _shell(ana, "webhook", "true", webhook=f"http://{host}/ended")
        wait_until(lambda: [each["state"] for each in hooked.webhooks()] == ["delivered"], "the webhook")


def _live_work(cluster, ana):
    def runs(job, number):
        def found():
            return any(each["number"] == number for each in job.attempts(state="running"))

        wait_until(found, f"attempt {number} of {job} to run")

    victim = _shell(ana, "preempted", BLOCK, resources={"gpu": 1}, grace=0)
    runs(victim, 1)
    _ends(_shell(cluster.client, "urgent", "true", resources={"gpu": 1}, queue="urgent"))
    runs(victim, 2)
    runs(_shell(ana, "retried", f'[ "$FAIRGRANT_ATTEMPT" != 1 ] || exit 3; {BLOCK}', retries=1), 2)
    sweep = _shell(ana, "sweep", f'[ "$FAIRGRANT_TASK" = 0 ] || {BLOCK}', count=6, max_running=2)
    cluster.wait_for_tasks(sweep.id, succeeded=1, running=2)
    _shell(ana, "dependant", "true", after_jobs=[sweep])
    script = "#!/bin/sh\n#SBATCH --array=2-4:2 --output=none --qos=low\necho $SLURM_ARRAY_TASK_ID\n"
    ana.submit(script=script, cwd=None, after_outcomes={sweep.id: "any"})
    _shell(ana, "held", "true", held=True, priority=5, require={"disk": "ssd"})
    gang = ana.submit(["python", "-c", MEMBER], name="gang", cwd=None, count=2, gang=True, retries=1)
    wait_until(lambda: gang.logs(0) == gang.logs(1) == b"3\n", "the gang's second step")


@contextmanager
def _live_driver(ana):
    driver = ana.driver("driver", heartbeat_timeout=86_400, patience=0)
    request = driver.request("task", resources={"licence": 1})
    assert driver.poll(60).kind == "granted"
    assert driver.run(request, ["echo", "driven"], cwd="/").wait(60)["state"] == "succeeded"
    driver.request("too large", type="large", resources={"licence": 2})
    driver.flush()
    yield


@contextmanager
def _half_deleted_job(cluster):
    """A job's rows go after its log files, so a file that cannot be deleted keeps it in `removals`."""
    before = set(cluster.data.rglob("*.stdout"))
    job = _shell(cluster.client, "deleted", "seq 20000")
    _ends(job)
    (log,) = set(cluster.data.rglob("*.stdout")) - before
    aside = log.rename(cluster.folder / "aside")
    log.mkdir()
    job.remove()
    yield
    log.rmdir()
    aside.rename(log)


@contextmanager
def _receiver():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(204)
            self.end_headers()

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with closing(server.socket):
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def _questions(cluster, began):
    since, until = (f"{each:%FT%T.%fZ}" for each in (began - timedelta(hours=1), datetime.now(UTC)))
    yield from ("/jobs", "/queues", "/configuration", "/nodes?all=true", "/users", "/tokens", "/settings")
    yield from ("/limits", "/audit", "/copies", "/preemptions", "/users/ana/webhook-secret", "/pools")
    yield f"/report?since={since}&until={until}"
    for job in cluster.items("/jobs"):
        path = f"/jobs/{job['id']}"
        yield from (f"{path}/{part}" for part in ("attempts", "failures", "webhooks", "outputs"))
        yield from (path, f"/requests?all=true&job={job['id']}", f"/grants?all=true&job={job['id']}")
        yield f"/drivers/{job['id']}" if job["name"] == "driver" else f"{path}/spec"
        for each in cluster.attempts(job["id"]):
            which = f"stage={each['stage']}&task={each['task']}&attempt={each['number']}"
            yield from (f"{path}/logs?{which}&stream={stream}" for stream in ("stdout", "stderr"))
