"""The collectives' routes, with the test itself in the place of each member."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy

from tests.features.gangs.programs import rows, wait_for_no_rows
from tests.harness import Cluster, wait_until
from tests.harness.sql import connect

LARGE = {"encoding": "json", "text": "1" * 256 * 1024}


class Members:
    """A gang whose real members only wait."""

    def __init__(self, cluster, count=2, **fields):
        self.cluster, self.gate = cluster, cluster.gate()
        command = self.gate.command(before="echo $FAIRGRANT_TASK_TOKEN > token-$FAIRGRANT_JOB-$RANK")
        self.job = cluster.submit(command, gang=True, count=count, **fields)
        self.gate.wait_for_starts(count)
        self.api = cluster.api_for((cluster.work / f"token-{self.job}-0").read_text().strip())

    def post(self, route, rank, wait=None, **body):
        body = {"stage": "main", "attempt": 1, "rank": rank, **body}
        params = {} if wait is None else {"wait": wait}
        return self.api.post(f"/jobs/{self.job}/gang/{route}", json=body, params=params)

    def call(self, rank, operation, step=0, wait=0, **body):
        return self.post("calls", rank, wait, operation=operation, step=step, **body).json()

    def retire(self, rank, step=0, **body):
        assert self.post("retire", rank, step=step, **body).status_code == 204


def number(value):
    return {"encoding": "json", "text": str(value)}


@pytest.fixture(scope="module")
def _served(tmp_path_factory, shared_database_url):
    with Cluster(tmp_path_factory.mktemp("routes"), database=shared_database_url) as cluster:
        cluster.start().add_agent("a", cpu=4)
        yield cluster


@pytest.fixture
def served(_served):
    yield _served
    _served.cancel_all()
    wait_for_no_rows(_served)


def test_calls_are_safe_to_repeat_and_a_step_goes_once_all_have_retired_it(served):
    members = Members(served)
    for _ in range(2):
        assert members.call(0, "allgather", value=number(5)) == {"done": False, "values": []}
    for rank, value in ((1, 6), (1, 6), (0, 5)):
        assert members.call(rank, "allgather", value=number(value))["values"] == [number(5), number(6)]

    members.retire(0)
    members.retire(0)
    assert rows(served)["values"] == 2
    members.retire(1)
    assert rows(served)["values"] == 0
    assert members.call(0, "barrier")["code"] == "step_retired"
    assert members.call(0, "barrier", step=2)["code"] == "step_ahead"


def test_another_value_for_the_same_call_aborts(served):
    members = Members(served)
    members.call(0, "allgather", value=number(5))
    assert "two values" in members.call(0, "allgather", value=number(6))["detail"]
    assert served.wait(members.job)["state"] == "failed"


def test_calls_from_an_earlier_incarnation_are_refused_and_change_nothing(served):
    members = Members(served, retries=1)
    members.call(0, "send", peer=1, value=number(1))
    members.post("abort", 0, message="once more")
    members.gate.wait_for_starts(4)

    for route, body in (("calls", {"operation": "barrier", "step": 0}), ("retire", {"step": 0})):
        assert members.post(route, 0, **body).json()["code"] == "stale_incarnation"
    assert members.post("abort", 0, message="late").json()["code"] == "stale_incarnation"

    assert not members.call(1, "recv", peer=0, attempt=2)["done"]
    members.gate.open()
    assert served.wait(members.job)["state"] == "succeeded"
    assert members.call(1, "barrier", attempt=2)["code"] == "stale_incarnation"


def test_a_token_opens_only_its_own_gang(served):
    ours, theirs = Members(served), Members(served)
    ours.job = theirs.job
    assert ours.post("abort", 0, message="not mine").status_code == 403
    assert theirs.call(0, "send", peer=1, value=number(1))["done"]


def test_a_member_that_runs_ahead_waits_for_room_but_one_step_cannot_overflow(served):
    members = Members(served)
    for index in range(16):
        assert members.call(0, "broadcast", peer=0, number=index, value=LARGE)["done"]
    assert members.call(0, "broadcast", peer=0, number=16, value=LARGE)["code"] == "too_large"

    members.retire(0)
    assert not members.call(0, "broadcast", step=1, peer=0, value=LARGE)["done"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(members.call, 0, "broadcast", step=1, wait=50, peer=0, value=LARGE)
        members.retire(1)
        assert waiting.result()["done"]


def test_bad_calls_name_the_field(served):
    members = Members(served)
    for field, rank, body in (
        ("rank", 2, {"operation": "barrier"}),
        ("peer", 0, {"operation": "recv"}),
        ("value", 0, {"operation": "allgather"}),
        ("value", 0, {"operation": "allgather", "value": {**LARGE, "text": LARGE["text"] + "1"}}),
        ("key", 0, {"operation": "recv", "peer": 1, "key": "\0"}),
        ("channel", 0, {"operation": "barrier", "channel": "a b"}),
    ):
        assert members.call(rank, **body)["errors"][0]["field"] == field
    codes = [members.call(0, "barrier", channel=f"c{index}").get("code") for index in range(101)]
    assert codes == [None] * 100 + ["invalid"]


def test_what_was_acknowledged_survives_the_server_and_what_ended_meanwhile_is_swept(served):
    members, doomed = Members(served), Members(served)
    members.retire(0)
    members.retire(1)
    for each, step in ((members, 1), (doomed, 0)):
        assert each.call(0, "send", step=step, peer=1, key="é", value=number(7))["done"]
    members.retire(0, step=1)

    served.server.kill()
    doomed.gate.open()
    with connect(served.database) as connection:
        connection.execute(sqlalchemy.text("INSERT INTO gang_rosters VALUES (999, 1, '{}')"))
    served.start()

    query = {"stage": "main", "attempt": 1, "rank": 0}
    assert members.api.get(f"/jobs/{members.job}/gang", params=query).json()["steps"] == {"default": 2}
    assert members.call(1, "recv", step=1, peer=0, key="é")["values"] == [number(7)]
    wait_until(lambda: rows(served) == {"rosters": 1, "positions": 2, "values": 1}, "the sweep")


def test_a_write_that_fails_is_not_acknowledged_or_shown(served):
    members = Members(served)
    with connect(served.database) as connection, contextlib.ExitStack() as undo:
        connection.execute(sqlalchemy.text("ALTER TABLE gang_values RENAME TO aside"))
        undo.callback(connection.execute, sqlalchemy.text("ALTER TABLE aside RENAME TO gang_values"))
        assert members.call(0, "send", peer=1, value=number(1))["code"] == "unavailable"

    assert not members.call(1, "recv", peer=0)["done"]
    assert members.call(0, "send", peer=1, value=number(1))["done"]
    assert members.call(1, "recv", peer=0)["values"] == [number(1)]
