"""Requests and replies with no network, for orderings that real ones rarely show."""

import json

import pytest

from fairgrant.agent.notices import WarnOnce
from fairgrant.agent.sync.journal import Journal
from fairgrant.agent.sync.session import LAUNCHES_KEPT, REQUEST_BYTES, Session
from fairgrant.agent.sync.turns import Turn, Urgency


def session_of(*turns):
    return Session("me", "c", 1, {}, {turn.number: turn for turn in turns})


def reply(*orders, **fields):
    through = max((order["number"] for order in orders), default=0)
    return {"cluster": "c", "orders": orders, "through": through, "launches": {}, "stale": [], **fields}


def results(count, **fields):
    return [{"task": task, "started": 1.0, "seconds": 0, "exit_code": 0, **fields} for task in range(count)]


def test_a_long_history_goes_in_gap_free_pieces_and_is_closed_only_by_the_last():
    session = session_of(Turn(1, "", results=results(1000, stdout="x" * 10_000), closed=True))
    sent = []
    while session.turns:
        exchange = session.request("ready", 0, hold=False)
        (report,) = exchange.request["turns"]
        sent += [result["task"] for result in report["results"]]
        assert len(json.dumps(exchange.request)) < 1.1 * REQUEST_BYTES
        assert report["closed"] == (len(sent) == 1000) != exchange.cut
        session.accept(exchange, reply())
    assert sent == list(range(1000))


def test_a_held_poll_neither_carries_nor_acknowledges_results():
    session = session_of(Turn(1, "", results=results(2), closed=True))
    poll = session.request("ready", 0, hold=True)
    assert poll.request["turns"] == [{"turn": 1, "results": [], "closed": False}]
    session.accept(poll, reply())
    assert len(session.turns[1].results) == 2


def test_a_late_reply_repeats_no_order_and_keeps_the_launch_that_it_counted_on():
    def run(number, key):
        return {"kind": "run", "number": number, "launch": key}

    session = session_of()
    session.accept(session.request("ready", 0, hold=False), reply(run(1, "old"), launches={"old": "kept"}))
    poll = session.request("ready", 0, hold=True)
    newer = [run(number, str(number)) for number in range(2, LAUNCHES_KEPT + 3)]
    launches = {order["launch"]: "new" for order in newer}
    session.accept(session.request("ready", 0, hold=False), reply(*newer, launches=launches))
    assert "old" not in session.request("ready", 0, hold=False).request["launches"]
    outcome = session.accept(poll, reply(*newer, run(99, "old"), launches=launches))
    assert (outcome.orders, outcome.launches["old"]) == ([run(99, "old")], "kept")


def test_only_what_the_server_does_not_already_assume_is_news():
    def urgency(tasks, closed, **running):
        update = {
            "results": [],
            "running": {"task": 0, "started": 0, **running},
            "closed": closed,
            "logs": [],
        }
        return Turn(1, "", tasks=tasks).update(update)

    assert urgency([0], closed=True) is urgency([0, 1], closed=False) is Urgency.NEVER
    assert urgency([0], closed=True, progress=0.5) is Urgency.SOON
    assert urgency([0, 1], closed=True) is urgency([0], closed=True, ready=True) is Urgency.NOW


def test_a_journal_is_read_up_to_a_torn_line_and_compacts_to_what_is_unacknowledged(tmp_path):
    journal = Journal(tmp_path / "journal", WarnOnce())
    journal.record(Turn(1, "", closed=True), results(200, stdout="x" * 10_000))
    waiting = Turn(2, "", results=results(2))
    journal.record(waiting, waiting.results)
    journal.compact([waiting])
    journal.record(Turn(3, "", closed=True), results(1))
    with (tmp_path / "journal").open("a") as file:
        file.write('[4,"",nu')
    loaded = {number: (len(turn.results), turn.closed) for number, turn in journal.load().items()}
    assert loaded == {2: (2, False), 3: (1, True)}
    journal.close()


@pytest.mark.parametrize("damage", ["\0" * 40, '[2,"",null,null,0,[{}],true]'])
def test_a_damaged_journal_is_named_with_its_line(tmp_path, caplog, damage):
    journal = Journal(tmp_path / "journal", WarnOnce())
    journal.record(Turn(1, ""), results(1))
    with (tmp_path / "journal").open("a") as file:
        print(damage, file=file)
    journal.record(Turn(3, ""), results(1))
    assert list(journal.load()) == [1]
    assert f"the journal {tmp_path}/journal is damaged at line 2 of 3" in caplog.text
    journal.close()
