"""What it costs a short task to run as another account."""

import os

from benchmarks.support.measure import Figure, in_turns, ratios, require, seconds

TASKS = 2000


def mapped_tasks(cluster, rounds):
    if os.geteuid():
        print("accounts: left out, since only root can run tasks as another account")
        return []

    def rate(api):
        def run():
            return cluster.wait(cluster.submit(["/bin/true"], count=TASKS, cwd="/", api=api), timeout=300)

        elapsed, job = seconds(run)
        require(job["tasks"]["succeeded"] == TASKS, "every task to succeed")
        return TASKS / elapsed

    cluster.start().add_agent("a", cpu=2)
    guest = cluster.api_for(cluster.add_user("guest", account="nobody"))
    mapped, own = in_turns(rounds, lambda: rate(guest), lambda: rate(cluster.api))
    return [
        Figure("Tasks as a mapped account", "a second", mapped),
        Figure("  as the agent's own", "a second", own),
        Figure("  ratio", "times", ratios(mapped, own)),
    ]
