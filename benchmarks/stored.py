"""A database with a long past. A million tasks are slow to run, so one real job's rows are multiplied."""

import json
import sqlite3
import time
from contextlib import closing

from fairgrant.store import history

QUEUES = [f"root.team{number // 20}.group{number % 20}" for number in range(200)]
BUSY_QUEUES = QUEUES[::4]
_DAY = 86_400


def fill(cluster, attempts):
    """Jobs of 100 attempts, then one with a tenth of them all, whose id is returned. The server ends stopped.

    One attempt in a hundred failed, one was a copy, and one in a thousand was preempted.
    """
    queues = {path: {} for path in QUEUES}
    cluster.start().api.put("/configuration", json={"queues": queues}).raise_for_status()
    agent = cluster.add_agent("a")
    cluster.wait(cluster.submit(["echo", "done"], speculate=True))
    agent.stop()
    cluster.server.stop()
    with closing(sqlite3.connect(cluster.data / "fairgrant.db")) as database, database:
        database.execute("PRAGMA cache_size = -400000")
        last = _fill_work(database, attempts, time.time() - _DAY)
        (counters,) = database.execute("SELECT counters FROM leader").fetchone()
        raised = dict.fromkeys(json.loads(counters), attempts + 2) | {"job": last}
        database.execute("UPDATE leader SET counters = ?", [json.dumps(raised)])
        _fill_history(database, time.time())
    return last


def _add(database, table, count, step=1, **columns):
    """A row for each `i` in a range. `columns` are SQL; the rest are as in the table's first row, if any."""
    names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
    values = ", ".join(str(({"id": "i + 2"} | columns).get(name, f'seed."{name}"')) for name in names)
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + {step} FROM n LIMIT {count // step})"
    seed = f"LEFT JOIN (SELECT * FROM {table} LIMIT 1) AS seed"
    database.execute(f"{numbers} INSERT INTO {table} SELECT {values} FROM n {seed}")


def _fill_work(database, attempts, start):
    big, gap = attempts // 10, _DAY / attempts
    jobs = 1 + (attempts - big) // 100
    queue = "'root.team' || (i % 200 / 20) || '.group' || (i % 20)"
    began, size = f"{start} + i * {100 * gap}", f"iif(i = {jobs - 1}, {big}, 100)"
    times = {"submitted_at": began, "started_at": f"{began} + i % 9", "ended_at": f"{began} + 60 + i % 50"}
    who = {"name": "'sweep-' || (i * 7919 % 10007)", "owner": "'user' || (i % 30)", "queue": queue}
    _add(database, "jobs", jobs, state="'failed'", idempotency_key="NULL", **who, **times)
    counts = {"size": size, "succeeded": f"{size} * 99 / 100", "failed": f"{size} / 100"}
    _add(database, "stages", jobs, job_id="i + 2", ending="'failed'", **counts)
    _add(database, "requests", jobs, job_id="i + 2", stage_id="i + 2")

    job, at = f"min(2 + i / 100, {jobs + 1})", f"{start} + i * {gap}"
    task = {"job_id": job, "stage_id": job, "task": f"i - ({job} - 2) * 100", "node": "'n' || (i % 16)"}
    _add(database, "grants", attempts, 10, job_id=job, request_id=job)
    outcome = {"state": "iif(i % 100 = 50, 'failed', 'succeeded')", "exit_code": "i % 100 = 50"}
    times = {"started_at": at, "ended_at": f"{at} + {8 * gap}"}
    _add(database, "attempts", attempts, speculative="i % 100 = 0", **task, **outcome, **times)
    cause = {"request_id": 1, "cause": "'overdue'", "age": 3, "threshold": 2, "original_node": "'n1'"}
    outcome = {"outcome": "'won'", "slot_seconds": 1, "saved_seconds": 3, "requested_at": at, "ended_at": at}
    _add(database, "copies", attempts, 100, **task, **cause, **outcome)
    cause = {"at": at, "cause": "'fair_share'", "for_queue": "'root.default'", "for_job": 1, "queue": queue}
    slot = {"grant_id": 1, "resources": "json_object('cpu', 1)", "speculative": 0, "lost_seconds": 5}
    _add(database, "preemptions", attempts, 1000, **task, **cause, **slot)
    return jobs + 1


def _fill_history(database, now):
    """Every step is as full as it gets."""
    shares = {path: [1.25, 1.5] for path in BUSY_QUEUES}
    series = {
        "work": {"running": [60], "waiting": [500], "starts": [11.5], "index": [0.9, 1]},
        "resources": {"cpu": [62.5, 75], "memory": [62.5, 75]},
        **{f"{by}:{resource}": shares for by in ("queue", "user") for resource in ("cpu", "memory")},
    }
    database.execute("DELETE FROM history")
    database.executemany(
        "INSERT INTO history (step, at, series, seconds, numbers) VALUES (?, ?, ?, ?, ?)",
        [
            (step, (now // step - back) * step, name, step, json.dumps(numbers))
            for step in history.STEPS
            for back in range(1, history.POINTS_PER_STEP)
            for name, numbers in series.items()
        ],
    )
