"""History: what is sampled, how it is rolled up, and that it lasts."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import func, select

from fairgrant.dashboard.forecasts import time_left
from fairgrant.features.history import store as history
from fairgrant.features.history.shares import current_shares, fairness_index
from fairgrant.features.history.store import Point
from fairgrant.store.database import Database
from tests.core.world import World
from tests.dashboard.visitor import Visitor
from tests.harness import wait_until

DAY = 86_400
START = 20_000 * DAY


@pytest.fixture
def connection(database_url):
    database = Database(database_url)
    database.open()
    with database.engine.connect() as connection:
        yield connection
        connection.rollback()
    database.close()


def test_every_step_gives_the_same_mean_weighted_by_time(connection):
    samples = [
        Point(START + at, "s", 2, {"a": [6.0]} if at < 200 else {"b": [3.0]}) for at in range(0, 700, 2)
    ]
    for first in range(0, 340, 5):
        history.append(connection, samples[first : first + 5], samples[first + 4].at + 1)

    for step in history.STEPS:
        points = history.read(connection, "s", START, step, unsaved=samples[335:])
        assert len(points) == len({at // step for at in range(0, 700, 2)})
        assert sum(point.seconds for point in points) == 700
        for name, total in (("a", 6 * 200), ("b", 3 * 500)):
            area = sum(point.numbers.get(name, [0])[0] * point.seconds for point in points)
            assert area == pytest.approx(total, rel=1e-3)


def test_history_stops_growing_and_a_long_stop_loses_nothing(connection):
    for day in range(0, 200, 2):
        samples = [Point(START + day * DAY + at, "s", 60, {"a": [day]}) for at in range(0, 2 * DAY, 3 * 3600)]
        history.append(connection, samples, samples[-1].at + 1)
    history.append(connection, [], START + 230 * DAY)

    assert connection.scalar(select(func.count()).select_from(history.history)) == 60 * 4
    points = history.read(connection, "s", 0, history.STEPS[-1])
    assert (points[0].at, points[-1].numbers) == (START + 140 * DAY, {"a": [198]})


def test_a_point_keeps_only_its_largest_names():
    kept = history.trimmed({str(number): [number] for number in range(2000)})
    assert sorted(map(int, kept)) == list(range(2000 - history.NAMES_PER_POINT, 2000))


def test_the_index_is_one_when_shares_are_held_and_one_nth_when_one_holds_all():
    assert fairness_index([1, 1.7, None]) == fairness_index([0.5, 0.5]) == 1
    assert fairness_index([4, 0, 0, 0]) == 0.25
    assert fairness_index([]) is fairness_index([0, 0]) is None


def test_users_are_entitled_to_even_parts_of_each_of_their_queues():
    world = World({"a": {"cpu": 12}}, {"x": {"weight": 2}, "y": {}})
    for owner, queue, count in [("ana", "x", 20), ("ben", "x", 1), ("ben", "y", 20)]:
        world.submit(owner=owner, queue=queue, count=count)
    found = current_shares(world.cluster)
    assert {name: each.share["cpu"] for name, each in found.users.items()} == {"ana": 7000, "ben": 5000}
    assert (found.users["ana"].used, found.index) == ({"cpu": 12_000}, 0.5)


def test_the_expected_end_of_a_sweep_is_within_one_task_of_the_real_one():
    world = World({"a": {"cpu": 4}})
    job = world.submit(10, count=42)
    assert time_left(world.cluster, job.id) is None
    world.advance(25)
    seconds, whole = time_left(world.cluster, job.id)
    assert whole
    assert abs(25 + seconds - world.finish(job)) < 10


def test_history_and_colours_survive_a_restart(make_cluster, database_url):
    cluster = make_cluster(database=database_url).start()
    cluster.add_agent("a", cpu=2)
    admin = Visitor(cluster.url).sign_in(cluster.admin_token)
    for name in ("zebra", "ant"):
        cluster.put_queue(name)
        colours = re.findall(r'class="queue (q\d)"', admin.text("queues"))
    assert len(set(colours)) == 3
    job = cluster.submit(cluster.gate().command(), queue="ant", count=5)
    recent = datetime.now(UTC) - timedelta(minutes=5)
    wait_until(lambda: cluster.client.history(since=recent)[-1]["waiting"] == 3, "a sample of the job")
    cluster.act(job, "cancel")
    cluster.wait(job)

    assert cluster.server.stop() == 0
    cluster.start()
    busy = next(point for point in cluster.client.history(since=recent) if point["waiting"] == 3)
    assert (busy["used"]["cpu"], busy["capacity"]["cpu"], busy["fairness_index"]) == (2, 2, 1)
    assert {"admin": 2} in [point["used"] for point in cluster.client.share_history(by="user", since=recent)]
    assert re.search(r" ant +2 +2", cluster.cli("history", "--by", "queue", "--since", "5m").stdout)
    assert max(point["running"] for point in json.loads(cluster.cli("history", "--json").stdout)["items"]) > 0
    assert re.findall(r'class="queue (q\d)"', admin.text("queues")) == colours
