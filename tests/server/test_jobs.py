"""The job routes, as docs/guides/rest.md describes them."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import TypeAdapter

from fairgrant.api import views
from tests.harness import wait_until
from tests.server.problems import problem


def tasks(**counts):
    return {"waiting": 0, "running": 0, "succeeded": 0, "failed": 0, "cancelled": 0} | counts


def reasons(cluster, job):
    return {reason["code"]: reason["message"] for reason in cluster.get(f"/jobs/{job}/why")["reasons"]}


def test_only_a_command_is_needed_and_the_defaults_read_back(cluster):
    reply = cluster.api.post("/jobs", json={"command": ["true"]})
    assert reply.status_code == 201
    job = cluster.wait(reply.json()["id"])

    expected = {"name": "true", "queue": "root.default", "state": "succeeded", "tasks": tasks(succeeded=1)}
    assert expected.items() <= job.items()
    (stage,) = job["stages"]
    defaults = {"name": "main", "resources": {"cpu": 1}, "time_limit": None, "grace": 10, "retries": 0}
    assert (defaults | {"rerun": True, "speculate": False}).items() <= stage.items()
    times = [datetime.fromisoformat(job[f"{event}_at"]) for event in ("submitted", "started", "ended")]
    assert times == sorted(times)
    assert times[0].utcoffset() == timedelta(0)
    assert abs(datetime.now(UTC) - times[0]) < timedelta(minutes=5)


def test_replies_give_cores_bytes_and_seconds_and_the_spec_can_be_posted_again(cluster):
    fields = {"resources": {"cpu": 0.5, "memory": "1 GiB"}, "time_limit": "1h30m", "items": ["a", "b"]}
    job = cluster.submit(["echo", "{item}"], **fields)

    (stage,) = cluster.job(job)["stages"]
    assert (stage["resources"], stage["time_limit"]) == ({"cpu": 0.5, "memory": 2**30}, 5400)
    assert "items" not in stage
    again = cluster.submit(**cluster.get(f"/jobs/{job}/spec"))
    assert cluster.wait(again)["stages"] == cluster.wait(job)["stages"]
    assert cluster.logs(again, task=1) == b"b\n"


def test_every_reply_has_exactly_the_fields_of_the_protocol(cluster):
    failed = cluster.wait(cluster.submit(["false"]))["id"]
    running = cluster.submit(cluster.gate().command(), count=5)
    cluster.wait_for_tasks(running, running=4)
    listings = {
        "/jobs": views.JobInfo,
        f"/jobs/{failed}/attempts": views.AttemptInfo,
        f"/jobs/{running}/attempts": views.AttemptInfo,
        f"/jobs/{failed}/failures": views.FailureGroup,
        "/queues": views.QueueInfo,
        "/nodes": views.NodeInfo,
        "/requests": views.RequestInfo,
        "/grants": views.GrantInfo,
        "/report": views.ReportRow,
        "/users": views.UserInfo,
    }
    for path, kind in listings.items():
        page = cluster.get(path)
        assert page["items"], path
        TypeAdapter(views.Page[kind]).validate_python(page, strict=True, extra="forbid")
    assert [request["count"] for request in cluster.items("/requests")] == [1]
    assert [grant["job"] for grant in cluster.items("/grants", node="a")] == [running] * 4
    assert cluster.items("/grants", job=failed) == []
    assert [grant["state"] for grant in cluster.items("/grants", job=failed, all=True)] == ["released"]


def test_an_idempotency_key_gives_one_job_even_when_repeats_race(cluster):
    def post(api, command="true"):
        return api.post(
            "/jobs", json={"name": "keyed", "command": [command]}, headers={"Idempotency-Key": "k"}
        )

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(post, [cluster.api_for(cluster.admin_token) for _ in range(8)]))
    (job,) = {reply.raise_for_status().json()["id"] for reply in replies}
    cluster.wait(job)

    assert post(cluster.api).json()["id"] == job
    assert "Idempotency-Key" in problem(post(cluster.api, "false"), 409)
    assert len(cluster.items("/jobs", search="keyed")) == 1
    assert post(cluster.api_for(cluster.add_user("ana"))).json()["id"] != job


def test_paging_gives_each_job_once_while_more_arrive(cluster):
    jobs = [cluster.submit(["true"], name="paged", held=True) for _ in range(7)]
    pages = [cluster.get("/jobs", search="paged", limit=3)]
    while pages[-1]["next"]:
        cluster.submit(["true"], name="paged", held=True)
        pages.append(cluster.get("/jobs", search="paged", limit=3, cursor=pages[-1]["next"]))

    assert [[job["id"] for job in page["items"]] for page in pages] == [jobs[:3:-1], jobs[3:0:-1], jobs[:1]]


def test_attempts_and_queues_come_in_pages_too(cluster):
    job = cluster.submit(["true"], count=105)
    cluster.wait(job)
    first = cluster.get(f"/jobs/{job}/attempts")
    rest = cluster.get(f"/jobs/{job}/attempts", cursor=first["next"])
    assert (len(first["items"]), rest["next"]) == (100, None)
    assert sorted(attempt["task"] for attempt in first["items"] + rest["items"]) == list(range(105))

    first = cluster.get("/queues", limit=1)
    rest = cluster.get("/queues", cursor=first["next"])
    assert [queue["path"] for queue in first["items"] + rest["items"]] == ["root", "root.default"]


def test_jobs_are_filtered_by_state_queue_owner_and_literal_text(cluster):
    for path in ("a_b.x", "aXb.x", "a_bc"):
        cluster.put_queue(path)
    ana = cluster.api_for(cluster.add_user("filtered"))
    mine = cluster.submit(["true"], name="100%_Sure", queue="a_b.x", held=True, api=ana)
    failed = cluster.submit(["false"], name="100 xsure", queue="aXb.x", api=ana)
    cluster.submit(["true"], queue="a_bc")
    cluster.wait(failed)

    def found(**filters):
        return [job["id"] for job in cluster.items("/jobs", **filters)]

    assert found(queue="a_b") == found(search="0%_s") == found(owner="filtered", state="waiting") == [mine]
    assert found(owner="filtered", state=["waiting", "failed"]) == [failed, mine]
    assert found(search="' OR 1=1 --") == []


def test_wait_holds_the_reply_until_the_job_ends_and_gives_200_either_way(cluster):
    gate = cluster.gate()
    job = cluster.submit(gate.command())
    assert cluster.get(f"/jobs/{job}", wait=0.1)["state"] in ("waiting", "running")
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(cluster.get, f"/jobs/{job}", wait=60)
        gate.wait_for_starts(1)
        gate.open()
        assert held.result()["state"] == "succeeded"


def test_logs_are_the_exact_bytes_from_any_offset(cluster):
    job = cluster.submit(["sh", "-c", r"printf 'a\000\377\r\n<script>'; printf e >&2"])
    cluster.wait(job)
    whole = b"a\0\xff\r\n<script>"

    assert cluster.logs(job) == whole
    assert cluster.logs(job, stream="stderr") == b"e"
    assert cluster.logs(job, offset=2) == whole[2:]
    assert cluster.logs(job, offset=1000) == b""
    reply = cluster.api.get(f"/jobs/{job}/logs", params={"tail_bytes": 8})
    assert reply.content == b"<script>"
    assert (reply.headers["Fairgrant-Offset"], reply.headers["Fairgrant-Attempt"]) == ("5", "1")
    assert "html" not in reply.headers["content-type"]
    for missing in ({"task": 1}, {"stage": "other"}, {"attempt": 2}):
        problem(cluster.api.get(f"/jobs/{job}/logs", params=missing), 404)


def test_following_a_log_waits_for_the_start_and_streams_until_the_end(cluster):
    gate = cluster.gate()
    job = cluster.submit(gate.command(before="echo first", after="echo last"), held=True)
    assert cluster.logs(job) == b""
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(cluster.logs, job, follow=True)
        cluster.act(job, "release")
        with cluster.api.stream("GET", f"/jobs/{job}/logs", params={"follow": True}) as log:
            chunks = log.iter_bytes()
            assert next(chunks) == b"first\n"
            gate.open()
            assert b"".join(chunks) == b"last\n"
        assert early.result() == b"first\nlast\n"


def test_following_a_task_that_is_cancelled_before_it_starts_ends(cluster):
    job = cluster.submit(["true"], held=True)
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(cluster.logs, job, follow=True)
        cluster.act(job, "cancel")
        assert following.result() == b""


def test_a_failure_cancels_later_stages_and_retry_reopens_only_what_did_not_succeed(cluster, tmp_path):
    fixed = tmp_path / "fixed"
    script = f"echo try $FAIRGRANT_ATTEMPT; [ {{index}} = 0 ] || [ -e {fixed} ] || exit 7"
    job = cluster.submit(
        stages=[
            {"name": "map", "command": ["sh", "-c", script], "count": 3},
            {"name": "reduce", "command": ["echo", "all"], "after": ["map"]},
        ]
    )
    dependant = cluster.submit(["true"], after_jobs=[job])
    assert cluster.wait(job)["tasks"] == tasks(succeeded=1, failed=2, cancelled=1)
    (group,) = cluster.items(f"/jobs/{job}/failures")
    assert (group["count"], group["example"]["exit_code"]) == (2, 7)
    assert "dependency_failed" in reasons(cluster, dependant)

    fixed.touch()
    assert cluster.act(job, "retry")["id"] == job

    assert cluster.wait(job)["tasks"] == tasks(succeeded=4)
    assert [cluster.logs(job, task=task) for task in range(3)] == [b"try 1\n", b"try 2\n", b"try 2\n"]
    assert cluster.logs(job, task=1, attempt=1) == b"try 1\n"
    assert cluster.logs(job, stage="reduce") == b"all\n"
    assert cluster.items(f"/jobs/{job}/failures") == []
    assert cluster.wait(dependant)["state"] == "succeeded"


def test_a_job_is_cancelled_only_once_its_processes_are_gone(cluster):
    gate = cluster.gate()
    job = cluster.submit(gate.command(before="trap '' TERM"), count=3, max_running=1, grace="1h")
    gate.wait_for_starts(1)

    asked = cluster.act(job, "cancel")

    assert (asked["state"], asked["cancelling"]) == ("running", True)
    assert cluster.act(job, "cancel")["cancelling"]
    assert cluster.get("/nodes/a")["used"]["cpu"] == 1
    gate.open()
    ended = cluster.wait(job)
    assert (ended["state"], ended["cancelling"], ended["tasks"]["running"]) == ("cancelled", False, 0)
    assert len(gate.starts()) == 1


def test_a_hold_lets_running_tasks_finish_and_starts_no_more(cluster):
    gate = cluster.gate()
    job = cluster.submit(gate.command(), count=3, max_running=1)
    gate.wait_for_starts(1)

    assert cluster.act(job, "hold")["held"]
    gate.open()

    cluster.wait_for_tasks(job, succeeded=1, waiting=2)
    assert "held" in reasons(cluster, job)
    assert cluster.items("/grants") == []
    cluster.act(job, "release")
    assert cluster.wait(job)["tasks"] == tasks(succeeded=3)


def test_higher_priority_goes_first(cluster, tmp_path):
    gate = cluster.gate()
    cluster.submit(gate.command(), resources={"cpu": 4})
    gate.wait_for_starts(1)
    jobs = [
        cluster.submit(
            ["sh", "-c", f"echo {priority} >> {tmp_path}/order"], priority=priority, resources={"cpu": 4}
        )
        for priority in (0, -5, 9)
    ]
    gate.open()
    for job in jobs:
        cluster.wait(job)
    assert (tmp_path / "order").read_text().split() == ["9", "0", "-5"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"resources": {"cpu": 64}}, ["64", "4"]),
        ({"resources": {"licence": 3}}, ["licence", "3", "2"]),
        ({"require": {"zone": "west"}}, ["zone=west"]),
        ({"exclude": ["a"]}, ["exclude"]),
    ],
)
def test_a_request_that_no_node_could_hold_waits_says_why_and_blocks_nobody(cluster, fields, words):
    job = cluster.submit(["true"], **fields)
    assert cluster.wait(cluster.submit(["true"], resources={"cpu": 4}))["state"] == "succeeded"
    assert cluster.job(job)["state"] == "waiting"
    (message,) = reasons(cluster, job).values()
    assert all(word in message for word in words), message


def test_a_drained_node_finishes_its_work_and_takes_none_until_it_is_resumed(cluster):
    gate = cluster.gate()
    running = cluster.submit(gate.command())
    gate.wait_for_starts(1)
    assert cluster.api.post("/nodes/a/drain").json()["state"] == "draining"
    waiting = cluster.submit(["true"])
    gate.open()
    assert cluster.wait(running)["state"] == "succeeded"
    cluster.wait_for_node("a", "drained")
    assert "drain" in " ".join(reasons(cluster, waiting).values())
    problem(cluster.api.delete("/nodes/a"), 409)

    cluster.api.post("/nodes/a/resume").raise_for_status()
    assert cluster.wait(waiting)["state"] == "succeeded"


def test_a_million_tasks_are_one_request(cluster):
    job = cluster.submit(["true"], count=1_000_000)
    wait_until(lambda: cluster.job(job)["tasks"]["succeeded"])
    assert len(cluster.items("/requests", job=job)) == 1
    cluster.act(job, "cancel")
    counts = cluster.wait(job)["tasks"]
    assert counts["succeeded"] + counts["cancelled"] == 1_000_000
    assert counts["succeeded"] == len(cluster.attempts(job, state="succeeded"))


def test_the_report_counts_granted_hours_by_queue_and_user(cluster):
    cluster.put_queue("reported")
    cluster.wait(cluster.submit(["sleep", "0.3"], count=2, queue="reported", resources={"cpu": 2}))
    (row,) = [row for row in cluster.items("/report") if row["queue"] == "root.reported"]
    assert (row["user"], row["jobs"], row["attempts"]) == ("admin", 1, 2)
    assert row["used_hours"]["cpu"] < 1.2 / 3600 <= row["granted_hours"]["cpu"] < 1
    assert cluster.items("/report", since="2001-01-01T00:00:00Z", until="2002-01-01T00:00:00Z") == []
