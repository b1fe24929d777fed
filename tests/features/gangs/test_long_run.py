"""Many steps among eight members, with the server killed midway."""

import pytest

from tests.features.gangs.programs import results, rows, submit, wait_for_no_rows
from tests.harness import wait_until

PROGRAM = """
    with gang.join() as group:
        for number in range({steps}):
            if number == {steps} // 2:
                open("midway", "a").close()
            with group.step() as step:
                assert step.id == number
                kind, root = number % 5, number % 8
                if kind == 0:
                    assert step.allreduce(number + rank) == 8 * number + 28
                elif kind == 1:
                    assert step.allgather([rank, number]) == [[each, number] for each in range(8)]
                elif kind == 2:
                    assert step.broadcast(b"%d %d" % (rank, number), root) == b"%d %d" % (root, number)
                elif kind == 3:
                    step.send([rank, number], (rank + 1) % 8)
                    assert step.recv((rank - 1) % 8) == [(rank - 1) % 8, number]
                else:
                    step.barrier()
        os.system({pause!r})
        say([step.id, group.incarnation])
"""


@pytest.mark.timeout(600)
def test_every_value_is_right_and_no_row_is_left(make_cluster, database_url):
    steps = 1000 if database_url.startswith("sqlite") else 50
    cluster = make_cluster(database=database_url).start()
    cluster.add_agents("a", "b", cpu=4)
    gate = cluster.gate()
    job = submit(cluster, PROGRAM.format(steps=steps, pause=f"{gate.mark}; {gate.block}"), 8)

    def has_failed():
        return cluster.job(job)["tasks"]["failed"]

    wait_until(lambda: (cluster.work / "midway").exists() or has_failed(), "half the steps", timeout=280)
    cluster.server.kill()
    assert gate.starts() == []
    cluster.start()

    wait_until(lambda: len(gate.starts()) == 8 or has_failed(), "the last step", timeout=280)
    while_it_lives = rows(cluster)
    gate.open()
    assert results(cluster, job) == [[steps - 1, 1]] * 8
    assert while_it_lives == {"rosters": 1, "positions": 8, "values": 0}
    wait_for_no_rows(cluster)


def test_a_standby_takes_over_in_the_middle_of_a_collective(make_cluster, postgres):
    cluster = make_cluster(database=postgres.create_database()).start()
    standby, gate = cluster.add_standby(), cluster.gate()
    cluster.add_agent("a", url=f"{cluster.url},{standby.url}")
    source = f"""
        with gang.join() as group, group.step() as step:
            step.send(rank + 40, 1 - rank)
            step.barrier()
            rank and os.system({f"{gate.mark}; {gate.block}"!r})
            say([step.allgather(rank), step.recv(1 - rank)])
    """
    job = submit(cluster, source, 2)
    gate.wait_for_starts(1)

    cluster.server.kill()
    cluster.follow(standby)
    gate.open()

    assert results(cluster, job) == [[[0, 1], 41], [[0, 1], 40]]
    wait_for_no_rows(cluster)
