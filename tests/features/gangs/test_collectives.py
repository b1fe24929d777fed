"""`gang.join()`, in real members."""

import math
import sys

import pytest

from fairgrant import Refused, gang
from tests.features.gangs.programs import (
    EXAMPLES,
    first_failure,
    results,
    rows,
    said,
    submit,
    wait_for_no_rows,
)
from tests.harness import wait_until

# So that they live to say what woke them.
LISTENING = """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    group = gang.join()
    try:
        with group.step() as step:
            step.barrier()
        with group.step() as step:
            {}
    except gang.Aborted as error:
        say(error.detail)
        sys.exit(1)
"""


def test_every_collective_gives_every_member_the_right_value(pair):
    source = """
        with gang.join() as group, group.step() as step:
            step.barrier()
            following, previous = (rank + 1) % 4, (rank - 1) % 4
            step.send(["first", rank], following, key="ring")
            step.send(["second", rank], following, key="ring")
            step.send(bytes([rank, 0, 255]), following, key="é\\"'; --")
            say({
                "members": [(each.rank, each.local_rank, each.node, each.devices) for each in group.members],
                "place": [group.rank, group.size, group.local_rank, group.local_size, group.devices],
                "broadcast": step.broadcast({"from": rank, "text": "\\0\\udcff☃"}, root=2),
                "allgather": step.allgather([None, 2**70, 0.1, math.inf][rank]),
                "folds": [step.allreduce(rank + 1, op) for op in ("sum", "prod", "min", "max", "mean")],
                "truths": [step.allreduce(rank == 1, op) for op in ("any", "all")],
                "nested": step.allreduce({"n": [1, rank], "loss": 0.1}),
                "nan": str(step.allreduce(math.nan if rank == 2 else rank, "max")),
                "bytes": list(step.recv(previous, key="é\\"'; --")),
                "ring": [step.recv(previous, key="ring") for _ in range(2)],
            })
    """
    job = submit(pair, f"\n        import math{source}", 4, resources={"gpu": 1})
    for rank, result in enumerate(results(pair, job)):
        previous = (rank - 1) % 4
        assert result == {
            "members": [[0, 0, "a", ["0"]], [1, 1, "a", ["1"]], [2, 0, "b", ["0"]], [3, 1, "b", ["1"]]],
            "place": [rank, 4, rank % 2, 2, [str(rank % 2)]],
            "broadcast": {"from": 2, "text": "\0\udcff☃"},
            "allgather": [None, 2**70, 0.1, math.inf],
            "folds": [10, 24, 1, 4, 2.5],
            "truths": [True, False],
            "nested": {"n": [4, 6], "loss": 0.4},
            "nan": "nan",
            "bytes": [previous, 0, 255],
            "ring": [["first", previous], ["second", previous]],
        }
    wait_for_no_rows(pair)


def test_channels_count_their_steps_apart_and_a_second_join_goes_on_from_there(pair):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        def count(channel, steps):
            for _ in range(steps):
                with group.step(channel) as step:
                    last = step.allgather(f"{channel} {step.id}")
            return last
        with gang.join() as group, ThreadPoolExecutor() as pool:
            threads = list(pool.map(count, "xy", (3, 5)))
        with gang.join() as group:
            say([*threads, count("x", 1), count("z", 1)])
    """
    assert (
        results(pair, submit(pair, source, 2)) == [[[each] * 2 for each in ("x 2", "y 4", "x 3", "z 0")]] * 2
    )


def test_an_abort_wakes_every_waiter_with_the_first_cause(pair):
    body = 'rank == 1 and (group.abort("bad shard"), group.abort("later")); step.barrier()'
    job = submit(pair, LISTENING.format(body), 3)
    assert first_failure(pair, job) == (1, "aborted", "bad shard")
    assert [said(pair, job, rank) for rank in range(3)] == [["rank 1: bad shard"]] * 3
    wait_for_no_rows(pair)


def test_an_exception_aborts_the_gang_and_its_traceback_is_still_printed(pair):
    source = """
        try:
            with gang.join() as group, group.step() as step:
                step.barrier()
                1 / (rank - 1)
                step.barrier()
        finally:
            time.sleep(0.5)
    """
    job = submit(pair, source, 2)
    assert first_failure(pair, job) == (1, "aborted", "ZeroDivisionError: division by zero")
    assert b"Traceback" in pair.logs(job, task=1, stream="stderr")


@pytest.mark.parametrize(
    ("body", "reason", "words"),
    [
        ("rank == 1 and os.kill(os.getpid(), 9); step.barrier()", "signal", "killed by signal 9"),
        (
            "rank == 1 and os._exit(0); step.barrier()",
            "member_exited",
            "rank 1: it exited with 0 while",
        ),
        (
            "time.sleep(600) if rank == 1 else step.recv(1, timeout=0.5 if rank else '1h')",
            "collective_timeout",
            "after 500ms, waiting for rank 1 on",
        ),
        ("step.allreduce(1, 'max' if rank == 1 else 'min')", "collective_mismatch", "allreduce by max"),
        (
            "rank == 1 or step.barrier()\n        time.sleep(600)",
            "collective_mismatch",
            "rank 1: it left the step while",
        ),
    ],
    ids=["killed", "exited", "timeout", "mismatch", "skipped"],
)
def test_a_wait_that_cannot_end_wakes_every_waiter_with_the_cause(pair, body, reason, words):
    job = submit(pair, LISTENING.format(body), 3, grace=2)
    culprit, found, _ = first_failure(pair, job)
    assert found == reason
    assert culprit == 1 or "allreduce" in words  # where two disagree, the later is blamed
    (cause,) = said(pair, job, 0)
    assert words in cause
    assert said(pair, job, 2) == [cause]
    wait_for_no_rows(pair)


def test_a_cancelled_gang_wakes_its_waiters_and_leaves_no_rows(pair):
    job = submit(pair, LISTENING.format("step.send(1, rank); step.recv(1 - rank)"), 2)
    wait_until(lambda: rows(pair)["values"] == rows(pair)["positions"] == 2, "both to be in the second step")
    pair.act(job, "cancel")
    assert pair.wait(job)["state"] == "cancelled"
    assert [said(pair, job, rank) for rank in range(2)] == [["the gang was cancelled"]] * 2
    wait_for_no_rows(pair)


def test_what_a_member_sent_before_it_exited_can_still_be_read(pair):
    source = """
        with gang.join() as group, group.step() as step:
            pid = step.broadcast(os.getpid())
            if rank == 0:
                step.send("farewell", 1)
                say(None)
                sys.exit(0)
            while os.path.exists(f"/proc/{pid}"):
                time.sleep(0.01)
            time.sleep(0.2)
            say(step.recv(0))
    """
    assert results(pair, submit(pair, source, 2)) == [None, "farewell"]


def test_mistakes_are_refused_with_their_cause_and_the_gang_goes_on(pair):
    source = """
        def refusal(action):
            try:
                action()
            except FairgrantError as error:
                return error.detail
        with gang.join() as group:
            with group.step() as step:
                causes = [refusal(action) for action in (
                    lambda: step.allgather(bytes(256 * 1024 + 1)),
                    lambda: step.allgather({1, 2}),
                    lambda: step.allreduce(1, op="median"),
                    lambda: step.allreduce([0] * rank),
                    lambda: step.recv(2),
                    lambda: step.barrier(timeout="soon"),
                    lambda: group.step().__enter__(),
                    group.xgboost_args,
                )]
                assert step.allgather(bytes(256 * 1024)) == [bytes(256 * 1024)] * 2
            say([*causes, refusal(step.barrier)])
    """
    expected = ["256 KiB", "is a set", "use one of sum", "one shape", "0 to 1", "timeout", "is open"]
    for causes in results(pair, submit(pair, source, 2)):
        for words, cause in zip([*expected, "--tracker xgboost", "is retired"], causes, strict=True):
            assert words in cause


def test_the_example_runs(pair):
    job = pair.submit([sys.executable, EXAMPLES / "collectives.py"], gang=True, count=2)
    assert pair.wait(job)["state"] == "succeeded"
    (estimate,) = {float(pair.logs(job, task=rank).split()[-1]) for rank in range(2)}
    assert estimate == pytest.approx(math.pi, abs=0.05)


def test_outside_a_gang_join_says_so():
    with pytest.raises(Refused, match="not in a gang"):
        gang.join()
