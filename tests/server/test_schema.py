"""Generated requests, good and bad: none may get a 5xx or a reply outside the OpenAPI document.

For a longer search, set FUZZ_EXAMPLES, FUZZ_SEED or FUZZ_PHASES (coverage,fuzzing,stateful).
"""

import os
import re
import subprocess
import sys

import pytest

from tests.harness import Cluster

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Held replies would use up the time. Most requests name things that exist, or they would end at a 404.
CONFIGURATION = """
[parameters]
wait = 0
follow = false
job_id = { dictionary = "jobs", probability = 0.8 }
"path.name" = { dictionary = "names", probability = 0.7 }
"path.path" = { dictionary = "queues", probability = 0.6 }

[dictionaries]
jobs.values = [1, 2, 3, 4]
names.values = ["a", "ana", "admin", "agent"]
queues.values = ["root", "bio", "bio.x", "default"]
"""
# No agent runs, so no generated command does. The settings come last, so no generated host gets a webhook.
LAST = "^(change_settings|prune|delete_job)$"


def fill(cluster):
    agent = cluster.add_agent("a", gpu=1)
    cluster.add_user("ana")
    cluster.put_queue("bio", weight=2)
    cluster.wait(cluster.submit(["sh", "-c", "seq 9000; exit {index}"], count=2, queue="bio"))
    cluster.wait(cluster.submit(["echo", "{item}"], items=["x", "y"]))
    cluster.api.post("/drivers", json={"heartbeat_timeout": "1h"}).raise_for_status()
    cluster.submit(["true"], held=True)
    assert agent.stop() == 0


def fuzz(cluster, *selection):
    """Bounded by a count and not by the clock, so that a busy machine makes the same search."""
    (cluster.work / "schemathesis.toml").write_text(CONFIGURATION)
    options = {
        "header": f"Authorization: Bearer {cluster.admin_token}",
        "checks": CHECKS,
        "phases": os.environ.get("FUZZ_PHASES", "fuzzing"),
        "max-examples": os.environ.get("FUZZ_EXAMPLES", 8),
        "seed": os.environ.get("FUZZ_SEED", 1),
        "max-redirects": 0,
        "request-timeout": 90,
        "suppress-health-check": "all",
        "warnings": "off",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{cluster.url}/openapi.json", *selection]
    command += ["--no-shrink", *(f"--{name}={value}" for name, value in options.items())]
    done = subprocess.run(command, cwd=cluster.work, env=cluster.bare_env(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-2000:]
    print(done.stdout)
    return int(re.search(r"(\d+) generated", done.stdout)[1])


@pytest.mark.timeout(1800)
def test_no_generated_request_gets_a_server_error_or_a_reply_outside_the_schema(tmp_path, database_url):
    with Cluster(tmp_path, database=database_url) as cluster:
        fill(cluster.start())
        assert fuzz(cluster, "--exclude-operation-id-regex", LAST) > 300
        assert cluster.client.settings()["webhook_hosts"] == []
        assert not any(job.info["webhook"] for job in cluster.client.jobs())
        assert fuzz(cluster, "--include-operation-id-regex", LAST) > 10
        assert "Traceback" not in cluster.server.output()
