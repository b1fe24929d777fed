"""How long a person waits: for a huge job to be accepted, for a share, and for help."""

import json
import subprocess
import sys
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.support.measure import Figure, in_turns, ratios, require, seconds
from tests.harness import wait_until


def huge_job(cluster, rounds):
    """Memory is the server's growth from before the first such job to when each has begun to run."""
    cluster.start().add_agent("a", cpu=2)
    cluster.wait(cluster.submit(["/bin/true"], count=10))
    server = psutil.Process(cluster.server.pid)
    before = server.memory_info().rss

    def accept():
        elapsed, job = seconds(lambda: cluster.submit(["/bin/true"], count=1_000_000))
        wait_until(lambda: cluster.job(job)["tasks"]["succeeded"], "the job to run")
        growth = server.memory_info().rss - before
        cluster.act(job, "cancel")
        require(sum(cluster.wait(job)["tasks"].values()) == 1_000_000, "a million tasks")
        return elapsed * 1000, growth / 1e6

    times, growths = zip(*(accept() for _ in range(rounds)), strict=True)
    return [
        Figure("A million tasks, accepted", "ms", list(times), at_most=100),
        Figure("  more server memory", "MB", list(growths), at_most=10),
    ]


def huge_sweep(cluster, rounds):
    """Each of a million items has an output path to check. Meanwhile someone else keeps asking."""
    cluster.start()
    sweep = {"items": [f"sample{n}" for n in range(1_000_000)], "output": "out/{item}.txt", "held": True}
    body = json.dumps({"command": ["touch", "{output}"], "cwd": str(cluster.work), **sweep})

    def accept():
        with ThreadPoolExecutor(1) as pool:
            headers = {"Content-Type": "application/json"}
            submit = pool.submit(seconds, lambda: cluster.api.post("/jobs", content=body, headers=headers))
            longest = 0.0
            while not submit.done():
                longest = max(longest, seconds(lambda: cluster.get("/nodes"))[0])
                time.sleep(0.01)
        elapsed, reply = submit.result()
        require(reply.is_success, "the sweep to be accepted")
        return elapsed, longest / elapsed

    times, parts = zip(*(accept() for _ in range(rounds)), strict=True)
    return [
        Figure("A million items with outputs, accepted", "s", list(times)),
        Figure("  another user's longest wait, as a part of that", "x", list(parts), at_most=0.25),
    ]


def new_queue(cluster, rounds):
    """Twelve slots are full of 0.2 s tasks, and a queue of equal weight arrives."""

    def holds(path, cpus):
        return cluster.get(f"/queues/{path}")["used"].get("cpu", 0) >= cpus

    def arrive():
        goal = cluster.job(first)["tasks"]["succeeded"] + 36
        wait_until(lambda: cluster.job(first)["tasks"]["succeeded"] >= goal and holds("default", 12))
        started = time.perf_counter()
        job = cluster.submit(["sleep", "0.2"], count=1_000_000, queue="late")
        while not holds("late", 6):
            require(time.perf_counter() - started < 30, "the queue to get its share")
            time.sleep(0.01)
        elapsed = time.perf_counter() - started
        wait_until(lambda: cluster.job(job)["tasks"]["succeeded"] >= 6, "the new queue's tasks to run")
        cluster.act(job, "cancel")
        cluster.wait(job)
        return elapsed * 1000

    cluster.start().add_agents("a", "b", cpu=6)
    cluster.put_queue("late")
    first = cluster.submit(["sleep", "0.2"], count=1_000_000)
    return [Figure("A new queue has its share", "ms", in_turns(2 * rounds, arrive)[0], at_most=1000)]


def help_text(cluster, rounds):
    program = Path(sys.executable).with_name("fairgrant")
    require(b"submit" in subprocess.check_output([program, "--help"]), "the help to list the commands")
    # In an empty environment, because an editable install slows every start of this one's Python.
    venv.create(cluster.folder / "empty", symlinks=True)
    python = cluster.folder / "empty/bin/python"
    ours, bare = in_turns(
        6 * rounds, lambda: _milliseconds(program, "--help"), lambda: _milliseconds(python, "-c", "pass")
    )
    return [
        Figure("fairgrant --help", "ms", ours),
        Figure("  python -c pass", "ms", bare),
        Figure("  ratio", "times", ratios(ours, bare), at_most=8),
    ]


def _milliseconds(*command):
    elapsed, status = seconds(lambda: subprocess.call(command, stdout=subprocess.DEVNULL))
    require(status == 0, f"{command[0]} to succeed")
    return elapsed * 1000
