"""How long work stands still when the scheduling server dies or freezes."""

import contextlib
import random
import time

from benchmarks.support.measure import Figure, require
from fairgrant import Client
from tests.harness import Postgres, wait_until


def takeover(cluster, rounds):
    with contextlib.closing(Postgres()) as postgres:
        cluster.database = postgres.create_database()
        servers = [cluster.start().server, cluster.add_standby()]
        urls = ",".join(server.url for server in servers)
        cluster.add_agent("a", url=urls)
        gate = cluster.gate()
        running = cluster.submit(gate.command(), rerun=False)
        figures = []
        with Client(urls, cluster.admin_token) as client:
            for name, fault, mend in (("kill -9", "kill", "start"), ("SIGSTOP", "freeze", "thaw")):
                samples = [_once(cluster, servers, client, fault, mend) for _ in range(rounds)]
                ready, done = map(list, zip(*samples, strict=True))
                figures.append(Figure(f"{name} to standby ready", "s", ready, at_most=10))
                figures.append(Figure(f"{name} to a new job's end", "s", done, at_most=10))
        gate.open()
        require(cluster.wait(running)["state"] == "succeeded", "a running task to outlast every takeover")
        return figures


def _once(cluster, servers, client, fault, mend):
    old = cluster.server
    (new,) = (server for server in servers if server is not old)
    wait_until(lambda: cluster.status(new.url, "/readyz") == 503, "a standby")
    client.submit(["true"]).wait()
    time.sleep(random.random())  # to any point between two renewals of the lease
    began = time.time()
    getattr(old, fault)()
    job = client.submit(["true"]).wait()
    done = time.time() - began
    # A server writes this file as the last step of its takeover.
    ready = (cluster.data / "url").stat().st_mtime - began
    require(job.state == "succeeded", "a job to succeed")
    cluster.follow(new)
    getattr(old, mend)()
    return ready, done
