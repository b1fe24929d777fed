"""The ledger alone. test_driver.py tells the same story against a server."""

import pytest

from fairgrant import Refused
from fairgrant.client.driver_ledger import Ledger


@pytest.fixture
def ledger():
    ledger = Ledger()
    for task, kind in (("m0", "map"), ("m1", "map"), ("r0", "reduce"), ("r1", "reduce")):
        ledger.add(task, kind, {})
    return ledger


def grant_all(ledger):
    for body in ledger.take_wanted():
        ledger.grant(body["id"], f"n{body['id']}", [])


def sizes(ledger):
    return len(ledger.needed), len(ledger.sent), len(ledger.granted)


def test_each_task_makes_one_request_and_each_list_reports_it_once(ledger):
    wanted = [(body["id"], body["type"]) for body in ledger.take_wanted()]
    assert wanted == [(1, "map"), (2, "map"), (3, "reduce"), (4, "reduce")]
    assert ledger.take_wanted() == []
    ledger.finish("m1")
    assert ledger.take_unwanted() == [2]
    assert ledger.take_unwanted() == []


def test_a_grant_releases_nothing_and_finishing_releases_all_of_a_task(ledger):
    grant_all(ledger)
    assert ledger.take_unwanted() == []
    for task in ("m0", "m1", "r0"):
        ledger.finish(task)
    assert (ledger.take_unwanted(), ledger.granted) == ([1, 2, 3], {4})
    ledger.finish("r1")
    assert (ledger.take_unwanted(), sizes(ledger)) == ([4], (0, 0, 0))


def test_a_copy_is_one_more_request_that_shuns_its_twin_and_counts_before_its_grant(ledger):
    grant_all(ledger)
    ledger.speculate(ledger.needed[1])
    assert ledger.speculating() == {"map": 1}
    assert ledger.take_wanted() == [{"id": 5, "type": "map", "exclude": ["n1"]}]


def test_a_copy_withdrawn_before_it_is_sent_leaves_no_trace(ledger):
    grant_all(ledger)
    ledger.speculate(ledger.needed[1])
    grant_all(ledger)
    assert ledger.speculate(ledger.needed[3]).id == 6
    for task in ("m0", "m1", "r0", "r1"):
        ledger.finish(task)
    assert (ledger.take_wanted(), ledger.take_unwanted()) == ([], [1, 2, 3, 4, 5])


def test_handing_back_bans_one_node_for_one_task(ledger):
    grant_all(ledger)
    ledger.hand_back(ledger.needed[1])
    assert sizes(ledger) == (4, 4, 3)
    assert (ledger.take_unwanted(), sizes(ledger)) == ([1], (4, 3, 3))
    assert ledger.take_wanted() == [{"id": 5, "type": "map", "exclude": ["n1"]}]
    assert sizes(ledger) == (4, 4, 3)
    ledger.add("m2", "map", {})
    assert ledger.take_wanted() == [{"id": 6, "type": "map"}]


def test_a_ban_outlasts_a_revocation_but_not_its_task(ledger):
    grant_all(ledger)
    ledger.drop(ledger.hand_back(ledger.needed[1]))
    ledger.add("m0", "map", {"exclude": ["z"]})
    assert ledger.take_wanted()[0]["exclude"] == ["n1", "z"]
    ledger.finish("m0")
    ledger.add("m0", "map", {})
    assert "exclude" not in ledger.take_wanted()[0]


def test_a_grant_that_is_stale_or_repeated_is_no_news(ledger):
    ledger.take_wanted()
    ledger.finish("m0")
    assert ledger.grant(1, "a", []) is None
    assert ledger.grant(2, "a", []).node == "a"
    assert ledger.grant(2, "a", []) is None


def test_what_may_not_have_arrived_is_sent_again_or_released(ledger):
    ids = [body["id"] for body in ledger.take_wanted()]
    ledger.put_back(ids, [])
    ledger.finish("m0")
    assert ([body["id"] for body in ledger.take_wanted()], ledger.take_unwanted()) == ([2, 3, 4], [1])


def test_only_a_granted_request_can_be_copied_or_handed_back(ledger):
    for action in (ledger.speculate, ledger.hand_back):
        with pytest.raises(Refused, match="request 1 has had no grant"):
            action(ledger.needed[1])
