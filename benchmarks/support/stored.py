"""A database with a long past, or a long queue. Both are slow to make, so real rows are multiplied."""

import contextlib
import time

from sqlalchemy import select

from benchmarks.support.observe import database_of
from fairgrant.features.history import store as history
from fairgrant.store import tables

QUEUES = [f"root.team{number // 20}.group{number % 20}" for number in range(200)]
BUSY_QUEUES = QUEUES[::4]
_DAY = 86_400
_USERS = 31
_WHO = {
    "name": "'sweep-' || (i * 7919 % 10007)",
    "owner": f"'user' || (i % {_USERS})",
    "queue": "'root.team' || (i % 200 / 20) || '.group' || (i % 20)",
    "idempotency_key": "NULL",
}


def fill(cluster, attempts):
    """Jobs of 100 attempts, then one with a tenth of them all, whose id is returned. The server ends stopped.

    One attempt in a hundred failed, one was a copy, and one in a thousand was preempted.
    """
    queues = {path: {} for path in QUEUES}
    cluster.start().api.put("/configuration", json={"queues": queues}).raise_for_status()
    for number in range(_USERS):
        cluster.add_user(f"user{number}")
    agent = cluster.add_agent("a")
    cluster.wait(cluster.submit(["echo", "done"], speculate=True))
    agent.stop()
    with _editing(cluster) as (database, counters):
        last = _fill_work(database, attempts, time.time() - _DAY)
        counters.update(dict.fromkeys(counters, attempts + 2), job=last)
        _fill_history(database, time.time())
    return last


def add_waiting(cluster, jobs, command, count):
    """After `fill`, jobs of 31 users in all its queues. Returns their ids, and the server ends stopped."""
    first = cluster.start().submit(command, count=count)
    with _editing(cluster) as (database, counters):
        ids = {"id": "seed.id + i + 1", "job_id": "seed.job_id + i + 1", "stage_id": "seed.stage_id + i + 1"}
        for table in ("jobs", "stages", "requests"):
            _add(database, table, jobs - 1, **ids, **_WHO if table == "jobs" else {})
        counters.update({name: value + jobs for name, value in counters.items()})
    return range(first, first + jobs)


@contextlib.contextmanager
def _editing(cluster):
    """Gives a connection in a transaction, and the last ids used, to be raised."""
    cluster.server.stop()
    with database_of(cluster) as database:
        if not cluster.database:
            database.exec_driver_sql("PRAGMA cache_size = -400000")
        database.exec_driver_sql("BEGIN")
        counters = database.scalar(select(tables.leader.c.counters))
        yield database, counters
        database.execute(tables.leader.update().values(counters=counters))
        database.exec_driver_sql("COMMIT")
        if cluster.database:  # as it would have done by itself, over so long a past
            database.exec_driver_sql("VACUUM ANALYZE")


def _add(database, table, count, step=1, **columns):
    """A row for each `i` in a range. `columns` are SQL; the rest are as in the table's last row, if any."""
    names = tables.metadata.tables[table].columns.keys()
    values = ", ".join(str(({"id": "i + 2"} | columns).get(name, f'seed."{name}"')) for name in names)
    numbers = (
        f"WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + {step} FROM n WHERE i + {step} < {count})"
    )
    seed = f"LEFT JOIN (SELECT * FROM {table} ORDER BY id DESC LIMIT 1) AS seed ON TRUE"
    into = ", ".join(f'"{name}"' for name in names)
    statement = f"{numbers} INSERT INTO {table} ({into}) SELECT {values} FROM n {seed}"
    database.exec_driver_sql(statement, execution_options={"no_parameters": True})


def _either(condition, then, otherwise):
    return f"(CASE WHEN {condition} THEN {then} ELSE {otherwise} END)"


def _fill_work(database, attempts, start):
    big, gap = attempts // 10, _DAY / attempts
    jobs = 1 + (attempts - big) // 100
    began, size = f"{start} + i * {100 * gap}", _either(f"i = {jobs - 1}", big, 100)
    times = {"submitted_at": began, "started_at": f"{began} + i % 9", "ended_at": f"{began} + 60 + i % 50"}
    _add(database, "jobs", jobs, state="'failed'", **_WHO, **times)
    counts = {"size": size, "succeeded": f"{size} * 99 / 100", "failed": f"{size} / 100"}
    _add(database, "stages", jobs, job_id="i + 2", ending="'failed'", **counts)
    _add(database, "requests", jobs, job_id="i + 2", stage_id="i + 2")

    job, at = _either(f"i / 100 < {jobs}", "2 + i / 100", jobs + 1), f"{start} + i * {gap}"
    task = {"job_id": job, "stage_id": job, "task": f"i - ({job} - 2) * 100", "node": "'n' || (i % 16)"}
    _add(database, "grants", attempts, 10, job_id=job, request_id=job)
    fails = "i % 100 = 50"
    outcome = {"state": _either(fails, "'failed'", "'succeeded'"), "exit_code": _either(fails, 1, 0)}
    times = {"started_at": at, "ended_at": f"{at} + {8 * gap}"}
    _add(database, "attempts", attempts, speculative="i % 100 = 0", **task, **outcome, **times)
    cause = {"request_id": 1, "cause": "'overdue'", "age": 3, "threshold": 2, "original_node": "'n1'"}
    outcome = {"outcome": "'won'", "slot_seconds": 1, "saved_seconds": 3, "requested_at": at, "ended_at": at}
    _add(database, "copies", attempts, 100, **task, **cause, **outcome)
    cause = {"at": at, "cause": "'fair_share'", "for_queue": "'root.default'", "for_job": 1}
    slot = {"grant_id": 1, "resources": """'{"cpu": 1}'""", "speculative": "FALSE", "lost_seconds": 5}
    _add(database, "preemptions", attempts, 1000, queue=_WHO["queue"], **task, **cause, **slot)
    return jobs + 1


def _fill_history(database, now):
    """Every step is as full as it gets."""
    shares = {path: [1.25, 1.5] for path in BUSY_QUEUES}
    series = {
        "work": {"running": [60], "waiting": [500], "starts": [11.5], "index": [0.9, 1]},
        "resources": {"cpu": [62.5, 75], "memory": [62.5, 75]},
        **{f"{by}:{resource}": shares for by in ("queue", "user") for resource in ("cpu", "memory")},
    }
    table = tables.metadata.tables["history"]
    database.execute(table.delete())
    database.execute(
        table.insert(),
        [
            {
                "step": step,
                "at": (now // step - back) * step,
                "series": name,
                "seconds": step,
                "numbers": numbers,
            }
            for step in history.STEPS
            for back in range(1, history.POINTS_PER_STEP)
            for name, numbers in series.items()
        ],
    )
