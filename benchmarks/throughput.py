"""Many tiny tasks on two slots, beside `xargs -P2`, which schedules and records nothing."""

import subprocess

from benchmarks.measure import Figure, in_turns, ratios, require, seconds

TASKS = 5000
QUEUES = 100


def one_job(cluster, rounds):
    def rate():
        elapsed, job = seconds(lambda: cluster.wait(cluster.submit(["/bin/true"], count=TASKS)))
        _require_each_task_ran_once(cluster, job["id"], TASKS)
        return TASKS / elapsed

    cluster.start().add_agent("a", cpu=2)
    return _beside_xargs(f"{TASKS:,} /bin/true in one job", rate, rounds)


def many_queues(cluster, rounds):
    """The clock runs from when the node is resumed, so that every queue is busy from the first task."""

    def rate():
        cluster.api.post("/nodes/a/drain").raise_for_status()
        jobs = [cluster.submit(["/bin/true"], count=TASKS // QUEUES, queue=path) for path in paths]
        last = cluster.submit(["/bin/true"], after_jobs=jobs)
        elapsed, _ = seconds(lambda: (cluster.api.post("/nodes/a/resume"), cluster.wait(last)))
        for job in jobs:
            _require_each_task_ran_once(cluster, job, TASKS // QUEUES)
        return TASKS / elapsed

    cluster.start().add_agent("a", cpu=2)
    paths = [f"team{number // 10}.group{number % 10}" for number in range(QUEUES)]
    for path in paths:
        cluster.put_queue(path)
    return _beside_xargs(f"{TASKS:,} /bin/true in {QUEUES} queues", rate, rounds)


def _beside_xargs(name, rate, rounds):
    ours, theirs = in_turns(rounds, rate, _xargs_rate)
    return [
        Figure(name, "tasks/s", ours),
        Figure("  xargs -P2", "tasks/s", theirs),
        Figure("  ratio", "times", ratios(ours, theirs), at_least=0.9),
    ]


def _xargs_rate():
    elapsed, _ = seconds(
        lambda: subprocess.run(["xargs", "-P2", "-n1", "/bin/true"], input=b"x\n" * TASKS, check=True)
    )
    return TASKS / elapsed


def _require_each_task_ran_once(cluster, job, count):
    found = sorted((each["task"], each["state"], each["exit_code"]) for each in cluster.attempts(job))
    require(found == [(task, "succeeded", 0) for task in range(count)], "one successful attempt of each task")
