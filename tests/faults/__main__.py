"""python -m tests.faults --help"""

import contextlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from tests.faults.rig import AGENTS, Rig
from tests.faults.workload import Workload
from tests.harness import Cluster, wait_until

# On both sides of the node timeout and of the lease.
DURATIONS = (0.5, 2, 6, 8)


@click.command()
@click.argument("database", type=click.Choice(["sqlite", "postgresql"]))
@click.option("--tasks", default=20_000)
@click.option("--faults", default=50, type=click.IntRange(1))
@click.option("--pause", default=4.0, help="The mean seconds between faults, which may overlap.")
@click.option("--seed", default=1, help="It picks the faults. What they hit depends on timing.")
@click.option("--forks", is_flag=True, help="Start servers and agents sooner, as the tests do.")
@click.option("--has-mounts", is_flag=True, hidden=True)
def main(database, tasks, faults, pause, seed, forks, has_mounts):
    """Run tasks through random faults, with real processes. Exits 1 if a promise is broken."""
    if not has_mounts:
        _enter_a_mount_namespace()
    Cluster.forks = forks
    folder, began = Path(tempfile.mkdtemp(prefix="fairgrant-faults-")), time.monotonic()
    folder.chmod(0o755)  # PostgreSQL may run under another account
    click.echo(f"The logs are in {folder}, which is kept if the run fails.")
    with contextlib.ExitStack() as stack:
        rig = Rig(stack, folder, database, has_mounts)
        workload = Workload(rig)
        _see_a_task(rig, workload)
        struck = _storm(rig, workload, random.Random(seed), tasks, faults, pause)
        _calm(rig, workload)
    for name, count in (*sorted(struck.items()), *sorted(workload.counts.items())):
        click.echo(f"{count:8,} {name}")
    click.echo(
        "\n".join(workload.broken[:40]) or f"Every promise was kept, in {time.monotonic() - began:.0f} s."
    )
    if workload.broken:
        raise SystemExit(1)
    shutil.rmtree(folder)


def _enter_a_mount_namespace():
    """Small disks are mounted there, where no other process sees them."""
    unshare = ["unshare", "--mount", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]
    probe = subprocess.run(
        [*unshare, "mount", "-t", "tmpfs", "tmpfs", "/mnt"], capture_output=True, text=True
    )
    if not probe.returncode:
        os.execvp("unshare", [*unshare, sys.executable, *sys.orig_argv[1:], "--has-mounts"])
    click.echo(f"No disk will be filled, since none can be mounted here: {probe.stderr.strip()}")


def _see_a_task(rig, workload):
    """Finding no process at the end means something only if one can be found."""
    gate = rig.cluster.gate()
    job = rig.cluster.submit(gate.command(), name="seen")
    wait_until(lambda: workload.processes(only_tasks=True), "a task's process to be found")
    gate.open()
    rig.cluster.wait(job)
    workload.jobs[job] = "seen", 0, "seen"


def _storm(rig, workload, chance, tasks, faults, pause):
    """Work is submitted throughout, so that every fault meets some."""
    kinds, deck, struck = rig.faults(), [], Counter()
    held = {}  # each target that a fault has hold of: until when, and how it is let go

    def pass_time(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(0.05)
            for target in [target for target, (until, _) in held.items() if until < time.monotonic()]:
                held.pop(target)[1].close()
            rig.revive(held)

    with ThreadPoolExecutor(1) as user:
        for number in range(faults):
            share = tasks * (number + 1) // faults - tasks * number // faults
            submitted = user.submit(workload.submit, share)
            pass_time(chance.uniform(0, pause / 2))
            deck = deck or chance.sample(list(kinds), len(kinds))
            kind, agent, seconds = deck.pop(), chance.choice(AGENTS), chance.choice(DURATIONS)
            target, fault = kinds[kind](agent)
            while target in held:
                pass_time(0.1)
            click.echo(f"{time.strftime('%X')} {number + 1:3} {kind} ({agent}), for {seconds} s")
            held[target] = time.monotonic() + seconds, contextlib.ExitStack()
            held[target][1].enter_context(fault)
            struck[kind] += 1
            pass_time(chance.uniform(pause / 2, pause))
            while not submitted.done():
                pass_time(0.1)
            submitted.result()
    while held:
        pass_time(0.1)
    return struck


def _calm(rig, workload):
    cluster = rig.cluster

    def is_done():
        rig.await_scheduler()
        for name in AGENTS:
            # Dead runners and full disks get a node quarantined, and its admin would lift that.
            rig.client.resume_node(name)
        time.sleep(1)
        return workload.is_done()

    wait_until(is_done, "all the work to end", timeout=900)
    for name in AGENTS:
        cluster.wait_for_node(name)
    workload.judge()
    if left := workload.processes(only_tasks=True):
        workload.broken.append(f"processes outlive their tasks: {left}")
    for agent in cluster.agents.values():
        agent.stop()
    if left := workload.processes(only_tasks=False):
        workload.broken.append(f"processes outlive their agents: {left}")
    workload.broken += [
        f"{each.log} has a traceback" for each in cluster.processes if "Traceback" in each.output()
    ]


main(prog_name="python -m tests.faults")
