"""Webhooks, sent to receivers that the tests start on loopback."""

import base64
import hashlib
import hmac
import json
import time

import pytest

from fairgrant import Refused
from tests.features.webhooks.receiver import Receiver
from tests.harness import wait_until
from tests.server.problems import problem

pytestmark = pytest.mark.parametrize("shared_database_url", ["sqlite"], indirect=True)


@pytest.fixture
def receivers():
    with Receiver() as first, Receiver() as second:
        yield first, second


@pytest.fixture
def receiver(cluster, receivers):
    cluster.client.set_settings(webhook_hosts=[receivers[0].host])
    return receivers[0]


def is_signed(headers, body, secret):
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    digest = hmac.new(base64.b64decode(secret.removeprefix("whsec_")), signed, hashlib.sha256).digest()
    return headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"


def settled(job, count=1):
    def look():
        found = job.webhooks()
        return len(found) == count and all(each["state"] != "pending" for each in found) and found

    return wait_until(look, "the webhook to be settled")


def test_each_end_of_a_job_arrives_signed_with_its_owners_secret(cluster, ana, receiver):
    job = ana.submit(
        ["test", "-e", cluster.work / "ok"], name="é\n", env={"K": "private"}, webhook=receiver.url
    )
    settled(job)
    first_secret, second_secret = ana.webhook_secret("ana"), ana.webhook_secret("ana", renew=True)
    (cluster.work / "ok").touch()
    deliveries = settled(job.retry(), 2)

    (first, first_body), (second, second_body) = receiver.received
    assert is_signed(first, first_body, first_secret)
    assert is_signed(second, second_body, second_secret)
    assert not is_signed(second, second_body, cluster.client.webhook_secret("admin"))
    assert abs(int(second["webhook-timestamp"]) - time.time()) < 300
    assert [each["id"] for each in deliveries] == [first["webhook-id"], second["webhook-id"]]
    events = [json.loads(body) for body in (first_body, second_body)]
    assert [(it["type"], it["data"]["id"], it["data"]["name"], it["data"]["state"]) for it in events] == [
        ("job.ended", job.id, "é\n", "failed"),
        ("job.ended", job.id, "é\n", "succeeded"),
    ]
    assert b"private" not in first_body
    assert "s3cret" not in cluster.api_for(cluster.add_user("ben")).get(f"/jobs/{job.id}").text
    assert "delivered" in cluster.cli("webhooks", job.id).stdout


def test_one_that_fails_is_tried_again_under_its_id_through_a_kill_and_is_not_pruned(cluster, receiver):
    receiver.status = 500
    job = cluster.client.job(cluster.cli("submit", "--webhook", receiver.url, "--", "true").stdout)
    wait_until(lambda: [each["error"] for each in job.webhooks()] == ["it answered 500"])
    assert cluster.client.prune(0)["jobs"] == 0

    cluster.server.kill()
    receiver.status = 200
    cluster.start()

    (delivery,) = settled(job)
    assert (delivery["state"], delivery["error"]) == ("delivered", None)
    assert len(receiver.received) >= 2
    assert len({(headers["webhook-id"], body) for headers, body in receiver.received}) == 1


def test_nothing_reaches_a_host_that_is_not_allowed(cluster, receiver, receivers):
    other = receivers[1]
    with pytest.raises(Refused, match=f"--allow-webhook {other.host}"):
        cluster.client.submit(["true"], webhook=other.url)
    for url in (
        f"http://{receiver.host}@{other.host}/",
        f"http://{receiver.host}\\@{other.host}/",
        f"http://{receiver.host}#@{other.host}/",
        f"http://{receiver.host}/\r\nHost: {other.host}",
        f"ftp://{receiver.host}/",
    ):
        assert "webhook" in problem(
            cluster.api.post("/jobs", json={"command": ["true"], "webhook": url}), 422
        )

    receiver.status, receiver.location = 307, other.url
    redirected = cluster.client.submit(["true"], webhook=receiver.url)
    wait_until(lambda: any("redirects" in (each["error"] or "") for each in redirected.webhooks()))

    cluster.client.set_settings(webhook_hosts=[other.host])
    held = cluster.client.submit(["true"], webhook=other.url, held=True)
    cluster.client.set_settings(webhook_hosts=[])
    (delivery,) = settled(held.release())
    assert (delivery["state"], "not among the hosts" in delivery["error"]) == ("failed", True)
    assert other.received == []


def test_one_users_silent_receiver_holds_up_nobody_else(cluster, ana, receivers):
    silent, prompt = receivers
    cluster.client.set_settings(webhook_hosts=[silent.host, prompt.host])
    silent.awake.clear()
    stuck = [ana.submit(["true"], webhook=silent.url, held=True).cancel() for _ in range(40)]

    assert settled(cluster.client.submit(["true"], webhook=prompt.url))[0]["state"] == "delivered"
    assert stuck[-1].webhooks()[0]["tries"] == 0
    silent.awake.set()
    assert {settled(job)[0]["state"] for job in stuck} == {"delivered"}
