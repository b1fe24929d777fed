"""The tracker alone. test_driver.py tells the same story against a server."""

import pytest

from fairgrant import Refused
from fairgrant.client.drivers.requests import RequestTracker


@pytest.fixture
def tracker():
    tracker = RequestTracker()
    for task, kind in (("m0", "map"), ("m1", "map"), ("r0", "reduce"), ("r1", "reduce")):
        tracker.add(task, kind, {})
    return tracker


def grant_all(tracker):
    for body in tracker.take_wanted():
        tracker.grant(body["id"], f"n{body['id']}", [])


def sizes(tracker):
    return len(tracker.needed), len(tracker.sent), len(tracker.granted)


def test_each_task_makes_one_request_and_each_list_reports_it_once(tracker):
    wanted = [(body["id"], body["type"]) for body in tracker.take_wanted()]
    assert wanted == [(1, "map"), (2, "map"), (3, "reduce"), (4, "reduce")]
    assert tracker.take_wanted() == []
    tracker.finish("m1")
    assert tracker.take_unwanted() == [2]
    assert tracker.take_unwanted() == []


def test_a_grant_releases_nothing_and_finishing_releases_all_of_a_task(tracker):
    grant_all(tracker)
    assert tracker.take_unwanted() == []
    for task in ("m0", "m1", "r0"):
        tracker.finish(task)
    assert (tracker.take_unwanted(), tracker.granted) == ([1, 2, 3], {4})
    tracker.finish("r1")
    assert (tracker.take_unwanted(), sizes(tracker)) == ([4], (0, 0, 0))


def test_a_copy_is_one_more_request_that_shuns_its_twin_and_counts_before_its_grant(tracker):
    grant_all(tracker)
    tracker.speculate(tracker.needed[1])
    assert tracker.speculating() == {"map": 1}
    assert tracker.take_wanted() == [{"id": 5, "type": "map", "exclude": ["n1"]}]


def test_a_copy_withdrawn_before_it_is_sent_leaves_no_trace(tracker):
    grant_all(tracker)
    tracker.speculate(tracker.needed[1])
    grant_all(tracker)
    assert tracker.speculate(tracker.needed[3]).id == 6
    for task in ("m0", "m1", "r0", "r1"):
        tracker.finish(task)
    assert (tracker.take_wanted(), tracker.take_unwanted()) == ([], [1, 2, 3, 4, 5])


def test_handing_back_bans_one_node_for_one_task(tracker):
    grant_all(tracker)
    tracker.hand_back(tracker.needed[1])
    assert sizes(tracker) == (4, 4, 3)
    assert (tracker.take_unwanted(), sizes(tracker)) == ([1], (4, 3, 3))
    assert tracker.take_wanted() == [{"id": 5, "type": "map", "exclude": ["n1"]}]
    assert sizes(tracker) == (4, 4, 3)
    tracker.add("m2", "map", {})
    assert tracker.take_wanted() == [{"id": 6, "type": "map"}]


def test_a_ban_outlasts_a_revocation_but_not_its_task(tracker):
    grant_all(tracker)
    tracker.drop(tracker.hand_back(tracker.needed[1]))
    tracker.add("m0", "map", {"exclude": ["z"]})
    assert tracker.take_wanted()[0]["exclude"] == ["n1", "z"]
    tracker.finish("m0")
    tracker.add("m0", "map", {})
    assert "exclude" not in tracker.take_wanted()[0]


def test_a_grant_that_is_stale_or_repeated_is_no_news(tracker):
    tracker.take_wanted()
    tracker.finish("m0")
    assert tracker.grant(1, "a", []) is None
    assert tracker.grant(2, "a", []).node == "a"
    assert tracker.grant(2, "a", []) is None


def test_what_may_not_have_arrived_is_sent_again_or_released(tracker):
    ids = [body["id"] for body in tracker.take_wanted()]
    tracker.put_back(ids, [])
    tracker.finish("m0")
    assert ([body["id"] for body in tracker.take_wanted()], tracker.take_unwanted()) == ([2, 3, 4], [1])


def test_only_a_granted_request_can_be_copied_or_handed_back(tracker):
    for action in (tracker.speculate, tracker.hand_back):
        with pytest.raises(Refused, match="request 1 has had no grant"):
            action(tracker.needed[1])
