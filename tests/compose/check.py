"""`make compose-check`: the real Dockerfile and docker-compose.yml, on whichever engine `docker` reaches.

It is one story, told in order, under a project name and a port of its own. Its name keeps it out of CI.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from fairgrant import Client, FairgrantError
from tests.harness import free_port, wait_until

pytestmark = pytest.mark.timeout(1800)

PROJECT = Path(__file__).resolve().parents[2]
SECRETS = ("/secrets/database/password", "/secrets/agent/token", "/var/lib/fairgrant/admin.token")
# A task notes its start in the shared volume, and runs until a file appears there.
GATED = 'echo $FAIRGRANT_NODE >> "$0.starts"; until [ -e "$0.open" ]; do sleep 0.5; done; seq 20000'
PRINTED = "".join(f"{number}\n" for number in range(1, 20_001)).encode()


class Stack:
    def __init__(self):
        self.name, port = f"fairgrant-check-{secrets.token_hex(3)}", free_port()
        self.url = f"https://127.0.0.1:{port}"
        settings = {"PUBLISH_ON": "127.0.0.1", "AGENT_CPU": "2", "AGENT_MEMORY": "2G", "AGENT_DRAIN": "10s"}
        settings["AGENT_TRUST_EVERYONE"] = "1"
        self._env = {**os.environ, **settings, "FAIRGRANT_PORT": str(port)}
        has_plugin = not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
        assert has_plugin or shutil.which("docker-compose"), "Docker Compose is not installed"
        self._compose = ["docker", "compose"] if has_plugin else ["docker-compose"]

    def __call__(self, *arguments, check=True):
        command = [*self._compose, "-p", self.name, "-f", PROJECT / "docker-compose.yml", *arguments]
        done = subprocess.run(
            command, env=self._env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert not (check and done.returncode), f"{arguments}:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
        return done.stdout.strip()

    def up(self, *options):
        self("up", "--detach", "--wait", *options)

    def run(self, service, *command):
        return self("exec", "-T", service, *command)

    def fingerprint(self):
        return self.run("server", "cat", "/var/lib/fairgrant/ca.fingerprint")

    def inspect(self, *services):
        ids = self("ps", "--quiet", *services).split()
        return json.loads(subprocess.check_output(["docker", "inspect", *ids]))


@pytest.fixture(scope="module")
def stack():
    stack = Stack()
    try:
        stack("build", "server")  # first, or a builder that shares no work would build the image three times
        stack.up("--build")
        yield stack
    finally:
        print(stack("logs", "--tail=40", check=False))
        stack("down", "--volumes", "--rmi=local", "--timeout=1")


@pytest.fixture(scope="module")
def ana(stack):
    """A user on the host, with a token that the admin has made."""
    token = stack.run("server", "fairgrant", "users", "add", "ana")
    with Client(stack.url, token, patience=120, ca_fingerprint=stack.fingerprint()) as client:
        yield client


def wait_for_nodes(client, count):
    """No others may linger, as lost or draining."""
    wanted = {(f"node-{number + 1}", "ready") for number in range(count)}
    wait_until(lambda: {(node["name"], node["state"]) for node in client.nodes()} == wanted, f"{wanted}")


def start_gated(stack, client, name, count):
    """Each task fills an agent."""
    job = client.submit(["sh", "-c", GATED, name], count=count, resources={"cpu": 2}, cwd="/srv/jobs")
    wait_until(lambda: len(starts(stack, name)) == count, f"{count} tasks to start")
    return job


def starts(stack, name):
    return sorted(stack.run("server", "sh", "-c", f"cat {name}.starts || true").split())


def finish_gated(stack, job, name):
    stack.run("agent", "touch", f"{name}.open")
    assert job.wait(180).state == "succeeded"
    assert {job.logs(task) for task in range(job.tasks["succeeded"])} == {PRINTED}


def test_up_gives_a_database_a_server_and_two_agents_all_healthy(stack, ana):
    services = [each["Config"]["Labels"]["com.docker.compose.service"] for each in stack.inspect()]
    assert sorted(services) == ["agent", "agent", "database", "server"]
    assert {each["State"]["Health"]["Status"] for each in stack.inspect()} == {"healthy"}
    wait_for_nodes(ana, 2)
    assert stack.run("server", "fairgrant", "run", "--", "echo", "hello") == "hello"


@pytest.mark.parametrize("service", ["server", "agent"])
def test_it_runs_under_an_init_and_not_as_root(stack, service):
    statuses = stack.run(service, "sh", "-c", "cat /proc/[0-9]*/status || true")
    assert re.search(r"Name:\s+tini\n(.*\n){1,6}Pid:\s+1\n", statuses)
    assert set(re.findall(r"^Uid:\s+(\d+)", statuses, re.MULTILINE)) == {"8470"}


def test_secrets_are_made_at_first_start_and_kept_from_agents(stack):
    made = stack.run("server", "cat", *SECRETS).split()
    assert len(set(made)) == 3
    assert min(map(len, made)) >= 32
    assert set(stack.run("server", "stat", "--format=%a", *SECRETS).split()) == {"600"}
    shown = json.dumps(stack.inspect()) + stack("logs")
    assert not any(secret in shown for secret in made)
    found = stack.run("agent", "find", "/secrets", "/var/lib/fairgrant", "-type", "f").split()
    assert set(found) == {SECRETS[1], "/secrets/agent/ca.fingerprint"}
    networks = [set(stack.inspect(name)[0]["NetworkSettings"]["Networks"]) for name in ("agent", "database")]
    assert not set.intersection(*networks)


def test_the_printed_link_signs_a_browser_in(stack, ana):
    for link in (stack.run("server", "fairgrant", "dashboard"), ana.sign_in_link()):
        assert link.startswith(f"{stack.url}/")
        with httpx.Client(follow_redirects=True, trust_env=False, verify=False, timeout=60) as browser:
            assert "node-1" not in browser.get(f"{stack.url}/nodes").text
            browser.get(link)
            assert "node-1" in browser.get(f"{stack.url}/nodes").text


def test_a_gang_spans_both_agents(ana):
    member = (
        "from fairgrant import gang\nwith gang.join() as g, g.step() as s: print(s.allreduce(g.rank + 1))"
    )
    job = ana.submit(["python", "-c", member], count=2, gang=True, per_node=1, cwd="/srv/jobs").wait(120)
    assert (job.state, job.logs(0), job.logs(1)) == ("succeeded", b"3\n", b"3\n")


def test_a_job_on_both_agents_survives_restarts_of_the_server_and_the_database(stack, ana):
    job = start_gated(stack, ana, "restart", 2)
    for service in ("server", "database"):
        before = stack.inspect(service)[0]["State"]["StartedAt"]
        stack("restart", service)
        assert stack.inspect(service)[0]["State"]["StartedAt"] != before
        # A write, since only that shows that the server schedules again.
        assert ana.submit(["true"], held=True).cancel().wait(120).state == "cancelled"
        assert job.refresh().tasks["running"] == 2
    finish_gated(stack, job, "restart")
    assert starts(stack, "restart") == ["node-1", "node-2"]
    assert [each["state"] for each in job.attempts()] == ["succeeded"] * 2


def test_scaling_adds_and_removes_nodes(stack, ana):
    stack.up("--scale", "agent=3")
    finish_gated(stack, start_gated(stack, ana, "scale", 3), "scale")
    assert starts(stack, "scale") == ["node-1", "node-2", "node-3"]
    stack.up("--scale", "agent=2")
    wait_for_nodes(ana, 2)


def test_down_then_up_keeps_everything(stack, ana):
    stack.run("server", "fairgrant", "queues", "set", "lab", "--weight", "3")
    made = stack.run("server", "cat", *SECRETS)
    ended = [(job.info, job.logs()) for job in ana.jobs(owner="ana")]
    cut_short = start_gated(stack, ana, "down", 2)

    stack("down")
    with pytest.raises(FairgrantError), Client(stack.url, "any", patience=0) as client:
        client.me()
    stack.up()

    assert stack.run("server", "cat", *SECRETS) == made
    assert [(job.info, job.logs()) for job in ana.jobs(owner="ana")[1:]] == ended
    assert ana.queue("lab")["weight"] == 3
    wait_for_nodes(ana, 2)
    finish_gated(stack, cut_short, "down")
    assert sorted(each["state"] for each in cut_short.attempts()) == ["lost"] * 2 + ["succeeded"] * 2
    assert len(starts(stack, "down")) == 4


def test_a_machine_outside_joins_with_a_token_of_its_own(stack, ana, make_cluster):
    token = stack.run("server", "fairgrant", "tokens", "add", "--node", "gpu1")
    env = {"FAIRGRANT_TOKEN": token, "FAIRGRANT_CA_FINGERPRINT": stack.fingerprint()}
    make_cluster().add_agent("gpu1", gpu=1, url=stack.url, env=env, wait=False)
    job = ana.submit(["printenv", "FAIRGRANT_NODE"], resources={"gpu": 1}).wait(120)
    assert (job.state, job.logs()) == ("succeeded", b"gpu1\n")
