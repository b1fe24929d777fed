"""The report's figures, against work whose size is known."""

import sys
from datetime import datetime, timedelta

import pytest

HOUR = 3600
# Holds 100 MiB, and computes until it has used 0.3 s of CPU in all.
BURN = "import time; held = b'x' * (100 << 20)\nwhile time.process_time() < 0.3: pass\ntime.sleep(0.2)"


def moment(text):
    return datetime.fromisoformat(text)


def seconds(item, start, end):
    return (moment(item[end]) - moment(item[start])).total_seconds()


def hours(rows):
    return [
        sum(row["granted_hours"].get("cpu", 0) for row in rows),
        sum(row["used_hours"]["cpu"] for row in rows),
    ]


def test_the_report_adds_up_to_the_work_that_was_done(make_cluster, database_url):
    cluster = make_cluster(database=database_url).start()
    cluster.add_agent("a", cpu=4, gpu=1)
    cluster.put_queue("bio")
    ana, report = cluster.api_for(cluster.add_user("ana")), cluster.client.report
    size = {"cpu": 2, "memory": "512M", "gpu": 0.5}
    burning = cluster.submit([sys.executable, "-c", BURN], count=2, resources=size, queue="bio", api=ana)
    behind = [cluster.submit(["true"], resources={"cpu": 4}, api=api) for api in (ana, None)]
    jobs = [cluster.wait(job) for job in (burning, *behind)]

    rows = report()

    assert [(row["queue"], row["user"], row["jobs"], row["attempts"]) for row in rows] == [
        ("root.bio", "ana", 1, 2),
        ("root.default", "admin", 1, 1),
        ("root.default", "ana", 1, 1),
    ]
    grants = cluster.items("/grants", job=burning, all=True)
    held = sum(seconds(grant, "granted_at", "ended_at") for grant in grants) / HOUR
    assert rows[0]["granted_hours"] == pytest.approx(
        {"cpu": 2 * held, "memory": held * 2**29, "gpu": held / 2}, rel=0.01
    )
    assert 0.6 <= rows[0]["used_hours"]["cpu"] * HOUR < 1.2
    ran = sum(seconds(attempt, "started_at", "ended_at") for attempt in cluster.attempts(burning)) / HOUR
    assert 100 < rows[0]["used_hours"]["memory"] / ran / 2**20 < 150

    waits = [seconds(job, "submitted_at", "started_at") for job in jobs[:2]]
    _, hers = report(by="user")
    assert (hers["mean_wait"], hers["max_wait"]) == pytest.approx((sum(waits) / 2, max(waits)), abs=0.005)

    middle = moment(grants[0]["granted_at"]) + timedelta(
        seconds=seconds(grants[0], "granted_at", "ended_at") / 2
    )
    before, after = report(until=middle), report(since=middle)
    assert 0 < hours(before)[0] < hours(rows)[0]
    assert hours(before + after) == pytest.approx(hours(rows)) == hours(report(by="queue"))


def test_running_work_counts_up_to_now_and_no_further(cluster):
    cluster.add_agent("a")
    job = cluster.submit(cluster.gate().command())
    cluster.wait_for_tasks(job, running=1)
    tomorrow = datetime.now() + timedelta(days=1)

    (row,) = cluster.client.report(until=tomorrow)

    assert 0 < row["granted_hours"]["cpu"] < 0.1
    assert cluster.client.report(since=tomorrow, until=tomorrow + timedelta(days=1)) == []
