"""Metrics, structured logs and `fairgrant doctor`."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fairgrant import Client
from tests.features.webhooks.receiver import Receiver
from tests.harness import Cluster, wait_until
from tests.harness.processes import free_port


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), node_timeout="4s") as cluster:
        cluster.start("--log-format", "json").add_agent("a", env={"FAIRGRANT_LOG_FORMAT": "json"})
        yield cluster


def scrape(cluster, url=None):
    text = cluster.api.get(f"{url or cluster.url}/metrics").raise_for_status().text
    return {
        (
            sample.name.removeprefix("fairgrant_"),
            *(value for _, value in sorted(sample.labels.items())),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_follow_the_work(cluster):
    before, gate = scrape(cluster), cluster.gate()
    job = cluster.submit(gate.command(after="exit {index}"), count=3)
    gate.wait_for_starts(2)
    during = scrape(cluster)
    assert (during["grants",], during["wanted_slots",], during["jobs", "running"]) == (2, 1, 1)
    assert [during[f"queue_{name}", "root.default", "cpu"] for name in ("used", "demand", "fair_share")] == [
        2,
        3,
        2,
    ]
    assert (during["scheduling",], during["nodes", "ready"], during["capacity", "memory"]) == (1, 1, 8 << 30)

    gate.open()
    cluster.wait(job)
    after = scrape(cluster)
    grown = {key: value - before.get(key, 0) for key, value in after.items()}
    assert [grown["attempts_ended_total", state] for state in ("succeeded", "failed")] == [1, 2]
    assert grown["jobs_ended_total", "failed"] == grown["jobs_submitted_total",] == 1
    assert grown["http_requests_total", "POST", "submit_job", "2xx"] == 1


def test_series_do_not_grow_with_queues_users_or_requests(cluster):
    def flood(first, last):
        cluster.client.apply_configuration({"queues": {f"q{number}": {} for number in range(last)}})
        for number in range(first, first + 5):
            api = cluster.api_for(cluster.add_user(f"user{number}"))
            cluster.submit(["true"], api=api, held=True, resources={f"thing{number}": 1})
            api.get(f"/absent{number}"), api.get(f"/jobs/{number + 9000}"), api.request("PURGE", "/jobs")
        scrape(cluster)
        return scrape(cluster)

    assert len(flood(0, 250)) == len(flood(250, 600))
    cluster.cancel_all()


def test_a_standby_serves_metrics_and_takes_over_settings_and_webhooks(make_cluster, postgres):
    cluster = make_cluster(database=postgres.create_database()).start()
    standby = cluster.add_standby()
    cluster.api = cluster.api_for(cluster.add_user("prometheus"))
    wait_until(lambda: cluster.api.get(f"{standby.url}/metrics").is_success)
    assert (scrape(cluster)["scheduling",], scrape(cluster, standby.url)["scheduling",]) == (1, 0)

    with Receiver() as receiver:
        receiver.status = 500
        cluster.client.set_settings(webhook_hosts=[receiver.host])
        job = cluster.client.submit(["true"], held=True, webhook=receiver.url).cancel()
        wait_until(lambda: job.webhooks()[0]["tries"])
        assert scrape(cluster, standby.url)["webhook_tries_total", "retried"] == 0
        cluster.server.kill()
        receiver.status = 204
        cluster.follow(standby)
        wait_until(lambda: cluster.items(f"/jobs/{job.id}/webhooks")[0]["state"] == "delivered")


def test_every_line_of_a_structured_log_is_json_and_holds_no_secret(cluster):
    token = cluster.add_user("ana")
    job = cluster.wait(cluster.submit(["false"], env={"KEY": "s3cret"}, api=cluster.api_for(token)))["id"]
    cluster.client.add_token("ana", label='x\n{"event": "forged"}')
    cluster.api_for("mistyped-token").get("/me")

    text = cluster.server.output() + cluster.agents["a"].output()
    lines = [json.loads(line) for line in text.splitlines()]
    assert all(line.keys() >= {"time", "level", "logger"} for line in lines)
    for expected in (
        {"event": "job.ended", "job": job, "user": "ana", "state": "failed"},
        {"event": "audit", "action": "user.add", "subject": "ana"},
        {"event": "sign_in.failed", "level": "warning", "address": "127.0.0.1"},
        {"event": "node.changed", "node": "a", "state": "ready"},
        {"logger": "fairgrant.agent"},
    ):
        assert any(expected.items() <= line.items() for line in lines), expected
    assert not any(secret in text for secret in (token, "s3cret", "mistyped-token", cluster.admin_token))


def test_the_doctor_names_what_is_wrong_and_fails_only_for_what_stops_work(cluster):
    def findings(client):
        return {each["name"]: each["message"] for each in client.doctor() if each["verdict"] != "ok"}

    assert findings(cluster.client).keys() == {"accounts", "backup"}
    cluster.client.backup(cluster.work / "backup")
    assert cluster.cli("doctor").stdout.count("warning") == 1

    soon = Client(cluster.url, cluster.add_user("ben", expires_in="2d"))
    soon.submit(["true"], held=True)
    cluster.client.set_settings(max_waiting_jobs={"ben": 1})
    assert findings(soon).keys() == {"token", "accounts", "limits"}
    assert "wrong or revoked" in findings(Client(cluster.url, "wrong"))["token"]
    assert "FAIRGRANT_URL" in findings(Client(f"http://127.0.0.1:{free_port()}", "wrong"))["server"]

    cluster.agents["a"].kill()
    cluster.wait_for_node("a", "lost")
    done = cluster.cli("doctor", check=False)
    assert (done.returncode, "none is ready" in done.stdout, "lost: a" in done.stdout) == (1, True, True)
