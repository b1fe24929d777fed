"""The relay's routes, driven by hand."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from fairgrant import Client
from fairgrant.api.features.relay import BODY_BYTES, CURSOR_HEADER, PART_BYTES, Message, pack, unpack
from fairgrant.features.drivers.relay import JOB_BYTES
from tests.server.problems import problem


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    shared_cluster.add_agent("a")
    return shared_cluster


@pytest.fixture(scope="module")
def tokens(cluster):
    return {name: cluster.add_user(name) for name in ("ana", "ben")}


class Ends:
    """Both ends of the relay of a new driver."""

    def __init__(self, cluster, client, token):
        self.driver = client.driver()
        self.path = f"/drivers/{self.driver.job.id}/relay"
        self.driver.request()
        command = self.driver.run(self.driver.poll().request, ["printenv", "FAIRGRANT_TASK_TOKEN"])
        command.wait()
        self.owner, self.task = cluster.api_for(token), cluster.api_for(command.logs().decode().strip())

    def send(self, *messages):
        return self.owner.post(self.path, content=pack(Message(*each) for each in messages))

    def receive(self, cursor="", wait=0):
        reply = self.owner.get(self.path, params={"cursor": cursor, "wait": wait}).raise_for_status()
        return unpack(reply.content), reply.headers[CURSOR_HEADER]

    def exchange(self, worker, data=b"", **query):
        return self.task.post(f"{self.path}/{worker}", content=data, params=query)


@pytest.fixture
def ends(cluster, tokens):
    with Client(cluster.url, tokens["ana"]) as client:
        ends = Ends(cluster, client, tokens["ana"])
        with ends.driver:
            yield ends


def test_a_message_is_repeated_until_it_is_acknowledged_and_is_never_looked_into(ends):
    _, cursor = ends.receive()
    ends.send((7, 2, b"\x80not a pickle"), (7, 1, b"late")).raise_for_status()
    for _ in range(2):
        assert unpack(ends.exchange(7, idle=True).content) == [(7, 2, b"\x80not a pickle")]

    with ThreadPoolExecutor() as threads:
        told = threads.submit(ends.exchange, 7, b"\xffreport", number=1, seen=2)
        messages, after = ends.receive(cursor, wait=30)
        assert messages == ends.receive(cursor)[0] == [(7, 1, b"\xffreport")]
        assert not told.done()
        assert ends.receive(after) == ([], after)
        assert told.result().headers["Fairgrant-Taken"] == "1"


def test_only_the_owner_and_the_jobs_own_tasks_may_use_it(cluster, tokens, ends):
    for api in (cluster.api_for(tokens["ben"]), cluster.api_for(cluster.agent_token), ends.task):
        problem(api.get(ends.path), 403)
        problem(api.post(ends.path, content=pack([Message(1, 1, b"x")])), 403)
    problem(ends.owner.post(f"{ends.path}/1"), 403)
    problem(ends.task.post(f"/drivers/{ends.driver.job.id + 1}/relay/1"), 403)
    problem(cluster.api_for(None).get(ends.path), 401)


def test_bad_bodies_are_refused_by_name(cluster, ends):
    assert "cut short" in problem(ends.owner.post(ends.path, content=b"{}"), 422)
    assert "cut short" in problem(ends.owner.post(ends.path, content=pack([Message(1, 1, b"xy")])[:-1]), 422)
    assert "1,024 messages" in problem(ends.send(*[(n, 1, b"x") for n in range(1025)]), 422)
    assert "12 MiB" in problem(ends.send((1, 1, bytes(BODY_BYTES))), 413)
    assert "Content-Length" in problem(ends.owner.post(ends.path, content=iter([b"x"])), 411)
    assert "cursor" in problem(ends.owner.get(ends.path, params={"cursor": "7"}), 422)
    ordinary = cluster.submit(["true"], held=True)
    assert "not an open driver's" in problem(cluster.api.get(f"/drivers/{ordinary}/relay"), 409)


def test_a_full_mailbox_holds_senders_back_until_there_is_room(ends):
    data = bytes(PART_BYTES - 1024)
    for worker in range(JOB_BYTES // PART_BYTES):
        ends.send((worker, 1, data)).raise_for_status()

    with ThreadPoolExecutor() as threads:
        held = threads.submit(ends.send, (99, 1, data))
        assert not wait([held], timeout=0.5).done
        assert ends.exchange(0, seen=1).status_code == 204
        assert held.result().status_code == 204


def test_the_relay_ends_with_its_job_and_wakes_those_who_wait(ends):
    _, cursor = ends.receive()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(ends.exchange, 1, b"hello", number=1, idle=True)
        ends.receive(cursor, wait=30)
        ends.driver.close()
        assert waiting.result(timeout=15).headers["Fairgrant-Taken"] == "0"
    problem(ends.exchange(1, idle=True), 409)
    problem(ends.owner.get(ends.path), 409)
