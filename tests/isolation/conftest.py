import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness import Cluster
from tests.isolation import machine


class Lab(Cluster):
    """The users ana and ben, mapped to accounts of the same names, and one agent that is root."""

    def set_up(self):
        self.token_file = self.folder / "agent.token"
        self.token_file.write_text(self.agent_token)
        self.token_file.chmod(0o600)
        self.start()
        self.tokens = {name: self.add_user(name, account=name) for name in machine.IDS}
        self.start_agent()
        return self

    def start_agent(self):
        env = {"FAIRGRANT_AGENT_TRUST_EVERYONE": None, "ROOTS_SECRET": "hush", "LC_TIME": "C"}
        env |= {"NCCL_SOCKET_IFNAME": "ib0", "GLOO_SOCKET_IFNAME": "lo", "UCX_TLS": "rc"}
        env |= {"http_proxy": "http://127.0.0.1:1", "https_proxy": "http://root:hush@127.0.0.1:1"}
        wrapper = machine.wrapper(self.folder)
        self.add_agent("n", "--token-file", self.token_file, cpu=4, env=env, wrapper=wrapper)

    def submit_as(self, user, script, **fields):
        body = {"command": ["sh", "-c", script], "retries": 0, "cwd": None, **fields}
        return self.submit(api=self.api_for(self.tokens[user]), **body)

    def run_as(self, user, script, **fields):
        """The last attempt, with the words that it printed."""
        job = self.submit_as(user, script, **fields)
        self.wait(job)
        printed = {stream: self.logs(job, stream=stream).decode() for stream in ("stdout", "stderr")}
        return {**self.attempts(job)[-1], **printed}

    def why(self, job):
        return {each["code"]: each["message"] for each in self.get(f"/jobs/{job}/why")["reasons"]}

    def map(self, user, **change):
        assert self.api.patch(f"/users/{user}", json=change).is_success


@pytest.fixture(scope="package")
def _lab():
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("running tasks as other accounts needs root, and a private mount namespace")
    # Other accounts cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(prefix="fairgrant-test-", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        with Lab(folder) as lab:
            yield lab.set_up()


@pytest.fixture
def lab(_lab):
    yield _lab
    _lab.cancel_all()
