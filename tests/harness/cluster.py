"""A server and its agents as real processes, in a private folder and on a free loopback port."""

import contextlib
import os
import secrets
import subprocess
from pathlib import Path
from typing import ClassVar

import httpx

from tests.harness import forked
from tests.harness.gate import Gate
from tests.harness.link import Link
from tests.harness.processes import Process, free_port, wait_until

ENDED = ("succeeded", "failed", "cancelled")
_NOT_INHERITED = ("FAIRGRANT_", "XDG_", "CUDA_VISIBLE_DEVICES", "NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES")
# Tests may run as root, and their users have no accounts.
_TRUSTING = {"FAIRGRANT_AGENT_TRUST_EVERYONE": "1"}


class Cluster:
    """Use it as a context manager or through a fixture. Paths given to `get` and `items` are under /api/v1.

    cluster.start()
    agent = cluster.add_agent("a", cpu=2)
    job = cluster.submit(["echo", "{index}"], count=3)
    assert cluster.wait(job)["state"] == "succeeded"
    assert cluster.logs(job, task=2) == b"2\\n"
    """

    open: ClassVar[list["Cluster"]] = []  # a failing test's report shows the logs of these
    forks = False  # the tests do, to start sooner; benchmarks measure the real thing

    def __init__(self, folder, *, database=None, node_timeout="60s", program=None):
        self.folder = Path(folder).resolve()
        self.data = self.folder / "data"
        self.home = self.folder / "home"
        self.work = self.folder / "work"  # where `cli` runs, and the default cwd of `submit`
        for path in (self.home, self.work):
            path.mkdir(parents=True, exist_ok=True)
        self.database = database
        self.node_timeout = node_timeout
        self.program = program or list(forked.PROGRAM)
        self.admin_token = f"admin-{secrets.token_hex(16)}"
        self.agent_token = f"agent-{secrets.token_hex(16)}"
        self.url = self.api = self.server = None
        self.agents = {}
        self.processes = []
        self._closers = []
        self._client = None
        self.open.append(self)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if error:
            print(self.describe())
        self.close()

    # Processes

    def bare_env(self, **extra):
        """An environment with a private home that names no server and holds no token. None unsets."""
        env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_NOT_INHERITED) and not name.lower().endswith("_proxy")
        }
        env.update(HOME=self.home, **extra)
        return {name: str(value) for name, value in env.items() if value is not None}

    def env(self, **extra):
        """The environment of an admin's terminal."""
        return self.bare_env(**{"FAIRGRANT_URL": self.url, **self._access(self.admin_token), **extra})

    def _access(self, token):
        return {"FAIRGRANT_TOKEN": token, "FAIRGRANT_CA_FINGERPRINT": self.fingerprint}

    @property
    def fingerprint(self):
        """Of the server's own CA, which it has beyond loopback."""
        path = self.data / "ca.fingerprint"
        return path.read_text().strip() if path.exists() else None

    def spawn(self, name, *arguments, env=None, wrapper=()):
        """Start `fairgrant ARGUMENTS` in the background, perhaps through a wrapper such as `unshare`."""
        command = [*wrapper, *self.program, *arguments]
        log = self.folder / f"{name}.log"
        env = self.env() if env is None else env
        # `up` is how new users start, so it takes the whole way.
        forks = self.forks and "up" not in arguments[:1] and forked.can_fork(command, env)
        kind = forked.ForkedProcess if forks else Process
        process = kind(name, command, env=env, log=log, cwd=self.work)
        self.processes.append(process)
        return process.start()

    def server_arguments(self, *, port=0):
        database = ["--database", self.database] if self.database else []
        return ["server", "--data", self.data, *database, "--port", port, "--node-timeout", self.node_timeout]

    def start(self, *arguments, env=None, wrapper=()):
        """Start the server and wait until it schedules. After a kill or a stop it gets its old port."""
        (self.data / "url").unlink(missing_ok=True)
        self.server = self.spawn(
            "server",
            *self.server_arguments(port=self.port if self.url else 0),
            *arguments,
            env=self._server_env(**env or {}),
            wrapper=wrapper,
        )

        def listens():
            assert self.server.running, f"the server exited:\n{self.server.output()}"
            with contextlib.suppress(OSError):
                return self.server.path(self.data / "url").read_text().strip()

        self.url = self.server.url = wait_until(listens, "the server to listen")
        self.server.command[self.server.command.index("--port") + 1] = str(self.port)
        self.api = self.api_for(self.admin_token)
        wait_until(lambda: listens() and self.is_ready(), "the server to be ready")
        return self

    def add_standby(self, *, wait=True, env=None):
        """Another server on the same PostgreSQL and data folder. The process has a `url`."""
        port = free_port()
        env = self._server_env(**env or {})
        standby = self.spawn(f"server-{port}", *self.server_arguments(port=port), env=env)
        standby.url = f"http://127.0.0.1:{port}"
        if wait:
            wait_until(lambda: self.status(standby.url, "/healthz") == 200, "the standby to serve")
        return standby

    def follow(self, server):
        """Wait until this server schedules, and send the shorthands below to it from then on."""
        wait_until(lambda: self.status(server.url, "/readyz") == 200, f"{server.name} to take over")
        self.server, self.url = server, server.url
        self.api = self.api_for(self.admin_token)

    def status(self, url, path):
        """None if there is no answer within two seconds."""
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(url + path, timeout=2, trust_env=False, verify=False).status_code

    def _server_env(self, **extra):
        tokens = {"FAIRGRANT_ADMIN_TOKEN": self.admin_token, "FAIRGRANT_AGENT_TOKEN": self.agent_token}
        # A pool that a test makes in passing must reach no real Slurm, nor ask DNS for one.
        return self.bare_env(**{**tokens, "SLURM_CONF": os.devnull, **extra})

    def restart(self):
        """kill -9 the server and start it again."""
        self.server.kill()
        return self.start()

    @property
    def port(self):
        return httpx.URL(self.url).port

    def is_ready(self):
        try:
            return self.api.get(f"{self.url}/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def add_agent(
        self, name, *arguments, cpu=2, memory="8G", gpu=0, url=None, env=None, wrapper=(), wait=True
    ):
        """Start an agent and wait for its node. An amount of None leaves the agent to detect it."""
        amounts = {"cpu": cpu, "memory": memory, "gpu": gpu}
        self.agents[name] = agent = self.spawn(
            f"agent-{name}",
            *["agent", "--url", url or self.url, "--name", name, "--state", self.folder / f"state-{name}"],
            *[f"--{key}={amount}" for key, amount in amounts.items() if amount is not None],
            *arguments,
            env=self.bare_env(**{**self._access(self.agent_token), **_TRUSTING, **(env or {})}),
            wrapper=wrapper,
        )
        if wait:
            self.wait_for_node(name)
        return agent

    def add_agents(self, *names, **options):
        """Like `add_agent`, but they start side by side."""
        agents = [self.add_agent(name, wait=False, **options) for name in names]
        for name in names:
            self.wait_for_node(name)
        return agents

    def wait_for_node(self, name, state="ready"):
        def reached():
            agent = self.agents[name]
            assert agent.running or state != "ready", f"{agent.name} exited:\n{agent.output()}"
            return self.api.get(f"/nodes/{name}").json().get("state") == state

        wait_until(reached, f"node {name} to be {state}")

    def link(self):
        """A way to the server that can be cut: `add_agent("a", url=link.url)`, then `link.cut()`."""
        link = Link(self.port)
        self._closers.append(link.close)
        return link

    def gate(self):
        """`submit(gate.command())` gives tasks that run until `gate.open()`."""
        gate = Gate(self.folder / f"gate-{len(self._closers)}")
        self._closers.append(gate.open)
        return gate

    # Clients

    def api_for(self, token):
        """An httpx client for /api/v1. With None it sends no token."""
        api = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=90,
            # Well under uvicorn's 5 s, so that no request races the server's closing of an idle connection.
            limits=httpx.Limits(keepalive_expiry=1),
            trust_env=False,
            verify=False,  # plain HTTP, and loading the CA bundle is slow
        )
        self._closers.append(api.close)
        return api

    def add_user(self, name, **fields):
        """Returns the new user's token."""
        return checked(self.api.post("/users", json={"name": name, **fields})).json()["token"]

    @property
    def client(self):
        """A `fairgrant.Client` with the admin's token."""
        if self._client is None:
            from fairgrant import Client

            self._client = Client(url=self.url, token=self.admin_token, ca_fingerprint=self.fingerprint)
            self._closers.append(self._client.close)
        return self._client

    def cli(self, *arguments, check=True, env=None, **run_options):
        """Run `fairgrant ARGUMENTS` as the admin. `env` adds variables; the rest goes to subprocess.run."""
        command, env = [*self.program, *map(str, arguments)], self.env(**env or {})
        options = {"text": True, "timeout": 120, "cwd": self.work, **run_options}
        if self.forks and options.keys() == {"text", "timeout", "cwd"} and forked.can_fork(command, env):
            done = forked.run(command, env=env, **options)
        else:
            if "input" not in options:
                options.setdefault("stdin", subprocess.DEVNULL)
            done = subprocess.run(command, env=env, **{"capture_output": True, **options})
        assert done.returncode == 0 or not check, f"exit status {done.returncode}:\n{done.stderr}"
        return done

    # Shorthands over REST, as the admin

    def get(self, path, **params):
        return checked(self.api.get(path, params=params)).json()

    def items(self, path, **params):
        """Every page of a list."""
        page = self.get(path, limit=1000, **params)
        found = page["items"]
        while page["next"]:
            page = self.get(path, limit=1000, cursor=page["next"], **params)
            found += page["items"]
        return found

    def put_queue(self, path, **settings):
        return checked(self.api.put(f"/queues/{path}", json=settings)).json()

    def submit(self, command=None, *, api=None, **fields):
        """Returns the job's id."""
        if command is not None:
            fields = {"command": [str(part) for part in command], "cwd": str(self.work), **fields}
        return checked((api or self.api).post("/jobs", json=fields)).json()["id"]

    def job(self, job):
        return self.get(f"/jobs/{job}")

    def act(self, job, action):
        """cancel, retry, hold or release."""
        return checked(self.api.post(f"/jobs/{job}/{action}")).json()

    def wait(self, job, timeout=60):
        """The job, once it has ended."""

        def ended():
            found = self.get(f"/jobs/{job}", wait=5)
            return found if found["state"] in ENDED else None

        return wait_until(ended, f"job {job} to end", timeout=timeout)

    def wait_for_tasks(self, job, **counts):
        """Wait for exact counts, such as `running=2, succeeded=1`."""
        wait_until(lambda: counts.items() <= self.job(job)["tasks"].items(), f"job {job} to have {counts}")

    def attempts(self, job, **filters):
        return self.items(f"/jobs/{job}/attempts", **filters)

    def logs(self, job, **params):
        return checked(self.api.get(f"/jobs/{job}/logs", params=params)).content

    def cancel_all(self):
        """Leave a shared cluster idle for the next test."""
        live = [job["id"] for job in self.items("/jobs", state=["waiting", "running"])]
        for job in live:
            self.api.post(f"/jobs/{job}/cancel")
        for job in live:
            self.wait(job)

    # The end

    def describe(self):
        logs = {process.name: process for process in self.processes}
        return "\n".join(f"--- {name} ---\n{process.output()[-6000:]}" for name, process in logs.items())

    def close(self):
        for process in reversed(self.processes):
            process.close()
        for close in self._closers:
            close()
        self.open.remove(self)


def checked(response):
    __tracebackhide__ = True
    request = response.request
    assert response.is_success, f"{request.method} {request.url}: {response.status_code} {response.text}"
    return response
