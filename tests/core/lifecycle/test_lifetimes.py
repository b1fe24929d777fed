from tests.core.world import Run, World


def ending(seconds, **others):
    world = World({"brief": {"cpu": 1}, **others})
    world.sync("brief", ends_at=seconds)
    return world


def test_a_node_takes_only_the_tasks_whose_time_limit_it_outlasts():
    world = ending(3600)
    long, short = world.submit(10, time_limit="2h"), world.submit(10, time_limit="30m")
    assert world.finish(short) == 10
    assert long.started_at is None
    assert world.why(long) == {
        "node_ends_soon": "brief will end within 59m50s, and its time limit is 2h. "
        "It waits for a node that lasts longer; a shorter --time-limit would fit."
    }
    world.add_node("lasting", cpu=1)
    assert world.nodes_of(long) == {"lasting": 1}


def test_tasks_without_a_limit_are_judged_by_what_their_siblings_took():
    world = ending(250)
    job = world.submit(100, count=5)
    world.advance(1000)
    assert [attempt.started_at for attempt in world.attempts_of(job)] == [0, 100]
    assert "node_ends_soon" in world.why(job)


def test_an_allocation_that_is_extended_takes_longer_tasks_at_once():
    world = ending(60)
    job = world.submit(time_limit="1h")
    world.sync("brief", ends_at=7200)
    assert world.nodes_of(job) == {"brief": 1}


def test_no_room_is_reserved_on_a_node_that_will_have_ended_by_then():
    world = World({"brief": {"cpu": 2}})
    world.add_node("lasting", cpu=2)
    world.submit(100, time_limit=100, prefer=["brief"])
    world.submit(200, time_limit=200, resources={"cpu": 2})
    world.sync("brief", ends_at=150)
    wide = world.submit(100, time_limit=100, resources={"cpu": 2})
    small = world.submit(140, time_limit=140)
    assert world.nodes_of(small) == {"brief": 1}
    assert "lasting" in world.why(wide)["reservation"]


def test_room_freed_by_preemption_is_not_given_once_the_node_would_end_too_soon():
    world = World({"brief": {"cpu": 2}}, {"hog": {}, "meek": {"preempt_after": 0}})
    world.sync("brief", ends_at=100)
    world.submit(Run(1000, stops_in=30), queue="hog", count=2)
    late = world.submit(80, queue="meek", time_limit=90, rerun=False)
    world.advance(50)
    assert world.preemptions
    assert late.started_at is None
