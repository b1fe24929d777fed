"""Who may use a queue, and which queue a job lands in."""

import pytest

from fairgrant.core.lifecycle import access
from fairgrant.core.model import Refusal, User
from tests.core.world import World

LISTS = {
    "lab": {"submitters": ["@lab"], "admins": ["boss"]},
    "lab.x": {"submitters": ["guest"], "admins": ["@ops"]},
    "lab.y": {"submitters": []},
    "lab.open": {"submitters": ["*"]},
    "shut": {"submitters": []},
}


@pytest.mark.parametrize(
    ("user", "submits", "administers"),
    [
        (User("ana", groups=("lab",)), "default lab.x lab.y lab.open", ""),
        (User("guest"), "default lab.x lab.open", ""),
        (User("lab"), "default lab.open", ""),
        (User("cy", groups=("guest",)), "default lab.open", ""),
        (User("boss"), "default lab.x lab.y lab.open", "lab.x lab.y lab.open"),
        (User("dee", groups=("ops",)), "default lab.x lab.open", "lab.x"),
        (User("root", admin=True), "default lab.x lab.y lab.open shut", "default lab.x lab.y lab.open shut"),
    ],
)
def test_lists_add_up_down_the_tree(user, submits, administers):
    world, leaves = World({}, LISTS), ["default", "lab.x", "lab.y", "lab.open", "shut"]
    assert [path for path in leaves if access.may_submit(user, world.queue(path))] == submits.split()
    assert [path for path in leaves if access.administers(user, world.queue(path))] == administers.split()


def rule(name, create=False, **more):
    return {"rule": name, "create": create, **more}


TREE = {"ana": {}, "bio": {}, "teams": {"parent": True}, "chem": {"parent": True}, **LISTS}
PEOPLE = rule("user", True, under=rule("default", queue="teams"))


@pytest.mark.parametrize(
    ("rules", "job", "lands"),
    [
        ([], {}, "default"),
        ([], {"queue": "bio"}, "bio"),
        ([], {"queue": "root.bio"}, "bio"),
        ([rule("specified", True)], {"queue": "teams.new.leaf"}, "teams.new.leaf"),
        ([rule("specified"), rule("user")], {"queue": "default"}, "ana"),
        ([rule("specified"), rule("user")], {"queue": "missing"}, "ana"),
        ([rule("specified")], {"queue": "default"}, "default"),
        ([rule("user"), rule("specified")], {"queue": "bio"}, "ana"),
        ([rule("user"), rule("default", queue="bio")], {"owner": "ben"}, "bio"),
        ([rule("user", True)], {"owner": "ben.b"}, "ben_dot_b"),
        ([rule("primary_group"), rule("default")], {"groups": ["bio", "x"]}, "bio"),
        ([rule("primary_group"), rule("default")], {"groups": ["x", "bio"]}, "default"),
        ([rule("primary_group", True), rule("default")], {}, "default"),
        ([rule("any_group"), rule("default")], {"groups": ["x", "bio"]}, "bio"),
        ([PEOPLE], {}, "teams.ana"),
        ([rule("user", True, under=rule("primary_group"))], {"groups": ["chem"]}, "chem.ana"),
        ([rule("user", True, under=rule("primary_group", True))], {"groups": ["new"]}, "new.ana"),
        ([rule("user", True, under=rule("primary_group")), rule("default")], {"groups": ["bio"]}, "default"),
    ],
)
def test_the_first_rule_that_names_a_queue_wins(rules, job, lands):
    world = World({}, TREE, placement=rules)
    assert [world.submit(**job).queue.path for _ in range(2)] == [f"root.{lands}"] * 2


@pytest.mark.parametrize(
    ("rules", "job", "message"),
    [
        ([], {"queue": "boi"}, "there is no queue root.boi; did you mean root.bio?"),
        (
            [],
            {"queue": "lab"},
            "root.lab is a parent, and jobs live in leaves; choose one below it: root.lab.",
        ),
        ([], {"queue": "shut"}, "ana may not submit to root.shut"),
        ([rule("specified"), rule("default")], {"queue": "shut"}, "ana may not submit to root.shut"),
        ([rule("specified"), rule("reject"), rule("default")], {}, "the placement rules give ana no queue"),
        ([rule("specified"), rule("reject")], {"queue": "default"}, "no queue for this job; name another"),
        ([rule("specified", True)], {"queue": "bio.below"}, "cannot be created below root.bio"),
        ([rule("specified", True)], {"queue": "lab.new"}, "ana may not submit to root.lab.new"),
    ],
)
def test_a_refusal_names_its_cause_and_creates_nothing(rules, job, message):
    world = World({}, TREE, placement=rules)
    before = list(world.cluster.queues)
    with pytest.raises(Refusal) as refusal:
        world.submit(**job)
    assert message in str(refusal.value)
    assert (list(world.cluster.queues), world.cluster.jobs) == (before, {})


def test_a_created_queue_keeps_its_cap_through_a_reload_and_goes_with_its_last_job():
    queues = {"teams": {"parent": True, "child_max": {"cpu": 2}}}
    world = World({"a": {"cpu": 8}}, queues, placement=[PEOPLE])
    job = world.submit(10, count=5)

    world.configure(queues | {"other": {}}, placement=[PEOPLE])
    assert job.grants == 2
    world.configure({"teams": {"parent": True, "child_max": {"cpu": 3}}}, placement=[PEOPLE])
    assert job.grants == 3

    world.finish()
    assert list(world.cluster.queues) == ["root", "root.default", "root.teams"]


def test_a_created_queue_that_is_then_declared_stays():
    world = World({"a": {"cpu": 1}}, placement=[rule("user", True)])
    world.submit(10)
    world.set_queue("ana", weight=2)
    world.finish()
    assert not world.queue("ana").automatic


def test_settings_can_change_while_jobs_live_in_created_queues_under_created_parents():
    rules = [rule("user", True, under=rule("primary_group", True))]
    world = World({"a": {"cpu": 1}}, placement=rules)
    job = world.submit(10, groups=["new"])

    world.set_queue("other")

    assert world.cluster.queues["root.new.ana"] is job.queue
    world.finish()
    assert list(world.cluster.queues) == ["root", "root.default", "root.other"]


@pytest.mark.parametrize("tree", [{}, {"bio.child": {}}, {"bio": {"parent": True}}])
def test_a_queue_with_live_jobs_is_neither_removed_nor_split(tree):
    world = World({}, {"bio": {}})
    world.submit(queue="bio")
    with pytest.raises(Refusal, match=r"root\.bio has 1 live job and cannot be"):
        world.configure(tree | {"new": {}})
    assert list(world.cluster.queues) == ["root", "root.bio", "root.default"]


def test_the_parent_of_a_created_queue_with_live_jobs_is_not_removed():
    world = World({}, {"teams": {"parent": True, "submitters": ["ana"]}}, placement=[PEOPLE])
    world.submit()
    with pytest.raises(Refusal, match=r"root\.teams\.ana has 1 live job"):
        world.configure({})


def test_a_user_gains_nothing_by_creating_a_queue_afresh_for_each_job():
    world = World({"a": {"cpu": 1}}, {"ben": {}}, placement=[rule("user", True)])
    steady = world.submit(1, count=100, owner="ben")
    for _ in range(10):
        world.finish(world.submit(1))
    assert len(world.attempts_of(steady)) >= 10
