"""Retention, pruning and deleting."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import sqlalchemy

from fairgrant import Refused
from fairgrant.features.retention import store as pruning
from tests.harness import wait_until
from tests.harness.sql import connect

HOUR = 3600


def leftovers(cluster):
    """Rows that belong to jobs, by table, and log files."""
    with connect(cluster.database) as database:
        found = sqlalchemy.MetaData()
        found.reflect(database)
        counts = {
            name: database.scalar(sqlalchemy.select(sqlalchemy.func.count()).select_from(table))
            for name, table in found.tables.items()
            if name == "jobs" or {"job_id", "stage_id"} & set(table.c.keys())
        }
    counts["files"] = len(list(cluster.data.glob("logs/*/*/*")))
    return {name: count for name, count in counts.items() if count}


def flat(rows):
    return {
        (row["queue"], row["user"], name): value
        for row in rows
        for name, value in (
            row | row["granted_hours"] | {f"used {k}": v for k, v in row["used_hours"].items()}
        ).items()
        if isinstance(value, int | float)
    }


def test_every_table_that_names_a_job_or_a_stage_is_pruned(cluster):
    with connect(cluster.database) as database:
        columns = sqlalchemy.inspect(database).get_multi_columns()
    naming = {key[1] for key, each in columns.items() if {"job_id", "stage_id"} & {it["name"] for it in each}}
    with_the_job = {"stages", "deliveries", "removals"}
    swept_as_gangs_end = {"gang_rosters", "gang_positions", "gang_values"}
    assert naming - with_the_job - swept_as_gangs_end == {it.name for it in pruning.BY_JOB + pruning.BY_STAGE}


def test_pruning_leaves_nothing_of_jobs_but_their_usage_and_no_id_is_used_again(cluster, ana):
    cluster.put_queue("bio")
    jobs = [
        ana.submit(["echo", "{item}"], items=list("abcdefgh"), queue="bio", resources={"memory": "1G"}),
        ana.submit(["sh", "-c", "seq 9000; exit 1"], retries=1),
        cluster.client.submit(["true"], held=True).cancel(),
    ]
    with ana.driver() as driver:
        request = driver.request()
        assert driver.poll(60).kind == "granted"
        driver.run(request, ["echo", "driven"]).wait(60)
    for job in jobs:
        job.wait()
    before = flat(cluster.client.report())
    assert leftovers(cluster).keys() >= {"attempts", "commands", "files", "grants", "items", "requests"}

    assert cluster.client.prune("1h")["jobs"] == 0
    stored = sum(each["stored_bytes"] for each in cluster.client.limits())
    assert cluster.client.prune(0, dry_run=True) == {"jobs": 4, "bytes": stored}
    assert "Pruned 4 jobs" in cluster.cli("prune", "--older-than", "0s").stderr

    assert leftovers(cluster) == {}
    assert {each["stored_bytes"] for each in cluster.client.limits()} == {0}
    cluster.restart()
    assert flat(cluster.client.report()) == pytest.approx(before, rel=1e-6)
    assert ana.submit(["true"]).id == driver.job.id + 1


def test_pruned_work_that_crossed_hours_is_reported_in_each_as_it_was(cluster, ana):
    job = ana.submit(["true"], count=2, resources={"cpu": 2, "memory": "1G"}).wait()
    noon = datetime(2020, 3, 1, 12, tzinfo=UTC).timestamp()
    start, end = noon + 0.5 * HOUR, noon + 3.25 * HOUR
    with connect(cluster.database) as database:
        for change in (
            f"jobs SET submitted_at = {noon - 60}, started_at = {start}, ended_at = {end}",
            f"grants SET granted_at = {start}, ended_at = {end}",
            f"attempts SET started_at = {start}, ended_at = {end}, cpu_seconds = 900, peak_memory = 5000000",
        ):
            database.exec_driver_sql(f"UPDATE {change}")

    def reports():
        periods = [(-1, 0), (0, 1), (1, 3), (2, 9), (-5, 9), (4, 5)]
        moments = [[datetime.fromtimestamp(noon + hours * HOUR, UTC) for hours in each] for each in periods]
        return [flat(cluster.client.report(since=since, until=until)) for since, until in moments]

    before = reports()
    assert [each.get(("root.default", "ana", "cpu")) for each in before] == [None, 2, 8, 5, 11, None]
    job.remove()
    assert reports() == [pytest.approx(each) for each in before]


def test_retention_takes_logs_first_then_jobs_and_never_what_is_live_or_awaited(cluster, ana):
    gate = cluster.gate()
    live = ana.submit(gate.command(before="seq 9000"))
    done = ana.submit(["sh", "-c", "seq 9000; echo small >&2"]).wait()
    failed = ana.submit(["false"]).wait()
    waiting = ana.submit(["true"], after_jobs=[failed])
    follower = ana.submit(["true"], after_jobs=[done], held=True)
    wait_until(lambda: live.logs().endswith(b"9000\n"))

    cluster.client.set_settings(keep_logs="1s")
    wait_until(lambda: done.logs() == done.logs(stream="stderr") == pruning.PRUNED_LOG)
    assert leftovers(cluster)["files"] == 1
    assert failed.logs() == b"", "a silent task stays silent"

    cluster.client.set_settings(keep_jobs="1s")
    wait_until(lambda: [job.id for job in ana.jobs()] == [follower.id, waiting.id, failed.id, live.id])
    assert live.logs().endswith(b"9000\n")
    for job, code in ((failed, "job_awaited"), (live, "job_live")):
        with pytest.raises(Refused) as refusal:
            job.remove()
        assert refusal.value.code == code

    cluster.client.set_settings(keep_jobs=None)
    cluster.restart()
    assert follower.release().wait(60).state == "succeeded", "the job that it followed is gone, not awaited"


def test_retrying_and_deleting_at_once_leaves_a_job_whole_or_gone(cluster, ana):
    jobs = [ana.submit(["true"], held=True).cancel().id for _ in range(12)]
    with ThreadPoolExecutor(4) as pool:
        calls = [
            (method, f"/jobs/{job}{tail}")
            for job in jobs
            for method, tail in (("DELETE", ""), ("POST", "/retry"))
        ]
        statuses = list(pool.map(lambda call: cluster.api.request(*call).status_code, calls))
    assert set(statuses) <= {200, 204, 404, 409}
    for job, deleted in zip(jobs, statuses[::2], strict=True):
        if deleted == 204:
            assert cluster.api.get(f"/jobs/{job}").status_code == 404
        else:
            assert cluster.wait(job)["tasks"]["succeeded"] == 1


def test_the_audit_and_the_timeline_lose_only_what_is_old_and_replaced(cluster, ana):
    for weight in (2, 3):
        cluster.put_queue("aged", weight=weight)
    ana.submit(["true"]).wait()
    with connect(cluster.database) as database:
        database.exec_driver_sql(f"UPDATE audit SET at = {time.time() - 3 * HOUR}")
        cluster.client.set_settings(keep_audit="2h")
        wait_until(lambda: [each["action"] for each in cluster.client.audit()] == ["settings.set"])
        cluster.client.prune(0)
        kept = database.exec_driver_sql("SELECT value FROM timeline WHERE subject = 'root.aged'").all()
    assert len(kept) == 1
    assert "3" in str(kept[0])


def test_a_log_reads_as_pruned_before_its_file_goes_and_a_later_pruning_finishes(cluster, ana):
    job = ana.submit(["seq", "9000"]).wait()
    (file,) = cluster.data.glob("logs/*/*/*")
    # Deleting a folder in its place fails, which stops the pruning between its two steps.
    file.unlink()
    file.mkdir()
    pruning_logs = {"older_than": 0, "logs_only": True}
    assert cluster.api.post("/prune", json=pruning_logs).status_code == 507
    file.rmdir()
    file.touch()
    assert cluster.logs(job.id) == pruning.PRUNED_LOG

    assert cluster.api.post("/prune", json=pruning_logs).status_code == 200
    assert not file.exists()
