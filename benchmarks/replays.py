"""The simulator on a real log, and what-ifs beside the live runs that they stand for."""

import json
import random
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.support.measure import Figure, require, seconds

LOG = Path(__file__).resolve().parents[2] / "shared/data/traces/KTH-SP2-1996-2.swf.gz"
TEAMS = ("a", "b", "c")


def kth_log(cluster, rounds):
    """The virtual clock has no noise, so only the time taken has more than one sample."""
    require(LOG.exists(), f"the log at {LOG}")

    def simulate(backfill, *more):
        return json.loads(
            cluster.cli(
                "simulate", LOG, "--policy", "fifo", "--backfill", backfill, "--json", *more, timeout=1200
            ).stdout
        )

    def once(name, unit, value, **target):
        return Figure(name, unit, [value] * 2, **target)

    (first, easy), (second, _) = (seconds(lambda: simulate("easy")) for _ in range(2))
    shortest, score = simulate("shortest"), simulate("easy", "--estimate-every", 5)["estimates"]
    require(easy["jobs"] == shortest["jobs"] == 28_481, "every job to run")
    return [
        Figure("The KTH log under EASY", "s", [first, second], at_most=30),
        once("  slowdown", "", easy["mean_bounded_slowdown"]),
        once("Under shortest, slowdown", "", shortest["mean_bounded_slowdown"], at_most=55),
        once("  longest wait over EASY's", "times", shortest["max_wait"] / easy["max_wait"], at_most=1.25),
        once("Sampled jobs that waited", "", score["jobs"] + score["without_estimate"]),
        once("  starts inside their range", "%", 100 * score["coverage"], at_least=80),
        once("  mean width", "s", score["mean_width"], at_most=score["naive_width"]),
        once("  median width", "s", score["median_width"]),
    ]


def what_if(cluster, rounds):
    """Three queues each get eight jobs of two tasks of 0.3 to 1.2 s, on four slots. Then one weighs 4."""

    def run(seed):
        since, draw = datetime.now(UTC), random.Random(seed)
        jobs = [
            cluster.submit(
                ["sleep", "{item}"], items=[f"{draw.uniform(0.3, 1.2):.2f}" for _ in range(2)], queue=team
            )
            for _ in range(8)
            for team in TEAMS
        ]
        require(all(cluster.wait(job)["state"] == "succeeded" for job in jobs), "every job to succeed")
        return since

    def gap(real, replayed):
        pairs = [
            (real["queues"][path]["mean_wait"], each["mean_wait"])
            for path, each in replayed["queues"].items()
        ]
        return 100 * max(
            abs(guess / truth - 1) for truth, guess in [*pairs, (real["makespan"], replayed["makespan"])]
        )

    def trial(seed):
        for team in TEAMS:
            cluster.put_queue(team)
        first = cluster.client.whatif(since=run(seed), queues={"c": {"weight": 4}})
        cluster.put_queue("c", weight=4)
        second = cluster.client.whatif(since=run(seed))["actual"]
        return (
            gap(first["actual"], first["baseline"]),
            gap(second, first["changed"]),
            gap(second, first["baseline"]),
        )

    cluster.start().add_agents("x", "y", cpu=2)
    cluster.wait(cluster.submit(["sleep", "0.2"], count=4))
    same, changed, unchanged = map(list, zip(*map(trial, range(rounds)), strict=True))
    return [
        Figure("Replay, worst gap", "%", same, at_most=5),
        Figure("What-if, worst gap", "%", changed, at_most=10),
        Figure("  were nothing predicted", "%", unchanged),
    ]
