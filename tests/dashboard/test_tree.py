from fairgrant.dashboard.cluster.tree import Tree, verdict
from tests.core.world import World


def shared_with_a_hog(hog_tasks, meek_cpu=1):
    """Fifteen CPUs, of which the hog takes its part first."""
    world = World({"a": {"cpu": 15}}, {"hog": {}, "meek": {}})
    world.submit(queue="hog", count=hog_tasks)
    world.submit(queue="meek", count=20, resources={"cpu": meek_cpu})
    world.advance(10)
    assert world.cluster.queues["root.meek"].starved_since is not None
    return Tree(world.cluster)


def test_a_queue_as_near_its_share_as_whole_tasks_allow_raises_no_alarm():
    tree = shared_with_a_hog(8)
    assert tree.starved == []
    assert verdict(tree.queues["root.meek"]) == ("under", "93% of its share")


def test_a_queue_is_starved_if_its_share_has_room_for_a_task_or_it_holds_little():
    for tree in (shared_with_a_hog(9), shared_with_a_hog(9, meek_cpu=8)):
        assert [queue["path"] for queue in tree.starved] == ["root.meek"]
