"""Crashes, standbys, backups, pruning and the agent's cache."""

import os

from tests.features.shipping.conftest import Apart
from tests.features.shipping.folders import digest, read, succeeds, write
from tests.harness import wait_until

COPY = 'cat a a > "$0"'


def cached(cluster):
    return {path.name: path for path in cluster.folder.glob("state-n/shipped/*/*")}


def test_what_was_acknowledged_survives_kills_and_a_backup_and_goes_with_its_job(database_url, tmp_path):
    with Apart(tmp_path / "first", database=database_url) as first:
        folder = write(first.start().work / "project", {"a": "1", "common": "c"})
        job = first.ship(folder, COPY, "{output}", output="x")
        write(folder, {"a": "2"})
        held = first.ship(folder, COPY, "{output}", output="x", held=True)
        first.restart().add_node("n")
        succeeds(job)
        first.agents["n"].stop()
        first.restart()
        job.fetch(tmp_path / "before")
        first.client.backup(tmp_path / "backup")

    with Apart(tmp_path / "second") as second:
        second.cli("restore", tmp_path / "backup", "--data", second.data)
        second.start().add_node("m")
        job, held = second.client.job(job.id), second.client.job(held.id)
        job.fetch(tmp_path / "after")
        assert read(tmp_path / "before") == read(tmp_path / "after") == {"x": "11"}
        succeeds(held.release())
        offered = second.client.ship(write(folder, {"a": "3"}))

        job.remove()
        wait_until(lambda: second.stored() == sorted(map(digest, ["2", "22", "3", "c"])), "the sweep")
        (mark,) = second.data.glob(f"shipped/*/*/offers/{offered}")
        os.utime(mark, (0, 0))
        second.client.prune(0)
        assert [path for path in second.data.glob("shipped/**/*") if path.is_file()] == []
        assert second.client.limits()[0]["stored_bytes"] == 0


def test_an_output_waits_for_a_standby_to_take_over(postgres, tmp_path):
    with Apart(tmp_path, database=postgres.create_database()) as cluster:
        standby, gate = cluster.start().add_standby(), cluster.gate()
        cluster.add_node("n", url=f"{cluster.url},{standby.url}")
        folder = write(cluster.work / "project", {"a": "1"})
        stages = [
            {"name": "one", "command": ["sh", "-c", f'echo up; "$@"; {COPY}', "{output}", *gate.command()]},
            {"name": "two", "command": ["cp", "x", "{output}"], "output": "y", "after": ["one"]},
        ]
        job = cluster.client.submit(stages=[stages[0] | {"output": "x"}, stages[1]], cwd=folder, ship=True)
        wait_until(job.logs, "the task to start")
        cluster.server.kill()
        gate.open()
        cluster.follow(standby)
        assert cluster.wait(job.id)["state"] == "succeeded"
        assert [each["attempt"] for each in cluster.items(f"/jobs/{job.id}/outputs")] == [1, 1]
        assert cluster.stored() == sorted(map(digest, ["1", "11"]))
        cluster.api.delete(f"/jobs/{job.id}")
        wait_until(lambda: not cluster.stored(), "the sweep")


def test_a_nodes_cache_keeps_to_its_bound_and_its_faults_are_not_the_tasks(own):
    agent = own.start().add_node("n", "--ship-cache", "25K")
    contents = [letter * 10_000 for letter in "abc"]
    a, b, c = (write(own.work / text[0], {"f": text}) for text in contents)

    def prints(folder):
        return succeeds(own.ship(folder, "head -c 3 f")).logs()

    assert [prints(folder) for folder in (a, b, a, c)] == [b"aaa", b"bbb", b"aaa", b"ccc"]
    assert cached(own).keys() == {digest(contents[0]), digest(contents[2])}

    # What is too large for the cache runs all the same, and does not stay.
    assert prints(write(own.work / "large", {"f": "L" * 50_000})) == b"LLL"
    wait_until(lambda: not cached(own), "the cache to be trimmed")

    # A cached file needs no server, unless it has been spoilt.
    prints(a)
    (stored,) = own.data.glob(f"shipped/*/*/files/{digest(contents[0])}")
    stored.write_text("x" * 10_000)
    assert prints(a) == b"aaa"
    cached(own)[stored.name].write_text("y" * 10_000)
    job = own.ship(a, "head -c 3 f", rerun=False).wait(60)
    (attempt,) = job.attempts()
    assert (attempt["state"], attempt["reason"]) == ("lost", "launch_error")
    assert "cannot fetch the shipped folder" in attempt["message"]
    stored.write_text(contents[0])
    assert succeeds(job.retry()).logs() == b"aaa"

    job = own.ship(a, "echo up; sleep 600")
    wait_until(job.logs, "the task to start")
    job.hold()
    agent.kill()
    wait_until(lambda: not own.workspaces(), "the runner to clear up")
    left = write(own.folder / "workspaces-n" / f"{own.mark('n')}work-left", {"work/f": "of a power cut"})
    own.add_node("n")
    wait_until(lambda: not left.exists(), "the next start to clear up")
