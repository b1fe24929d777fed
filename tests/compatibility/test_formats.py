"""What was stored opens whole: each recorded format, under the present code."""

import json
from contextlib import closing

import pytest

from fairgrant.store.database import Database
from tests.compatibility import formats, scene
from tests.conftest import DATABASES, missing
from tests.harness import wait_until

RECORDED = sorted(path.name for path in formats.FOLDER.glob("[0-9]*"))
# A server keeps these up to date in memory alone.
UNSTORED = {"last_seen_at", "starved_since"}


def losses(old, new, where=""):
    """What `new` no longer says. It may have more fields, but not more items."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key not in new:
                yield f"{where}.{key} is gone"
            elif key not in UNSTORED:
                yield from losses(old[key], new[key], f"{where}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for place, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, f"{where}[{place}]")
    elif new != (pytest.approx(old, rel=1e-12, abs=1e-3) if isinstance(old, float) else old):
        yield f"{where} was {old!r:.200} and is {new!r:.200}"


def assert_whole(old, new):
    if found := list(losses(old, new)):
        pytest.fail("\n".join(found))


def test_the_present_format_is_recorded():
    if formats.present() not in RECORDED:
        missing(f"format {formats.present()} has not been recorded; run `make stored-format`")


@pytest.mark.parametrize("name", RECORDED)
def test_the_migrations_that_made_a_format_are_unchanged(name):
    recorded = json.loads((formats.FOLDER / name / "migrations.json").read_text())
    assert {file: formats.migrations().get(file) for file in recorded} == recorded


@pytest.mark.parametrize("kind", DATABASES)
@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_cluster_opens_whole_and_finishes_its_work(name, kind, make_cluster, request):
    url = request.getfixturevalue("postgres").create_database() if kind == "postgresql" else None
    cluster = make_cluster(database=url)
    replies = formats.unpack(formats.FOLDER / name / f"{kind}.tar.gz", cluster)

    before = formats.rows(cluster)
    del before["alembic_version"]
    with closing(Database(formats.database_of(cluster))) as database:
        database.open()
    assert_whole(before, formats.rows(cluster))

    if name == "0010":
        # Its server did not count the logs of running tasks, and each of the gang's members has printed "3".
        (ana,) = (each for each in replies["/limits"]["items"] if each["user"] == "ana")
        ana["stored_bytes"] += 2 * len(b"3\n")
    scene.start(cluster)
    # Shipped files are counted in the background, just after the start.
    wait_until(lambda: not any(losses(replies["/limits"], scene.ask(cluster, "/limits"))), "users' totals")
    assert_whole(replies, {path: scene.ask(cluster, path) for path in replies})
    assert cluster.api_for(scene.TOKENS["ana"]).get("/me").json()["name"] == "ana"

    live = {job["name"]: job["id"] for job in cluster.items("/jobs", state=["waiting", "running"])}
    cluster.act(live["held"], "release")
    cluster.act(live["driver"], "cancel")
    scene.add_agents(cluster, LATER=1)
    assert {name: cluster.wait(job)["state"] for name, job in live.items()} == {
        name: "cancelled" if name == "driver" else "succeeded" for name in live
    }

    # No id is given out twice, not even that of a job that was being deleted.
    fresh = cluster.submit(["true"])
    assert fresh > max(row["job_id"] for row in before["attempts"])
    assert cluster.wait(fresh)["state"] == "succeeded"
    cluster.add_user("newcomer")
    wait_until(lambda: not formats.rows(cluster)["removals"], "the deletion to be finished")


def test_a_loss_is_found_and_an_addition_is_not_one():
    old = {"a": [{"b": 1, "c": 2.5}], "d": "x"}
    assert not list(losses(old, {"a": [{"b": 1, "c": 2.5, "new": 0}], "d": "x"}))
    assert sorted(losses(old, {"a": [{"c": 2.6}], "d": "x"})) == [
        ".a[0].b is gone",
        ".a[0].c was 2.5 and is 2.6",
    ]
    assert len(list(losses(old, {"a": [], "d": None}))) == 2
