"""Queues, placement and the configuration as a whole."""

import pytest

from tests.server.problems import problem


def paths(cluster):
    return [queue["path"] for queue in cluster.items("/queues")]


def configure(cluster, dry_run=False, **configuration):
    return cluster.api.put("/configuration", json=configuration, params={"dry_run": dry_run})


def post(api, **fields):
    return api.post("/jobs", json={"command": ["true"], "held": True, **fields})


def test_put_creates_with_parents_then_replaces_and_patch_keeps_the_rest(cluster):
    settings = {"weight": 2, "min": {"memory": "1G"}, "max": {"cpu": "50%"}, "preempt_after": "5m"}
    created = cluster.api.put("/queues/lab.bio", json=settings)
    assert created.status_code == 201
    queue = created.json()
    assert (queue["path"], queue["min"], queue["preempt_after"]) == ("root.lab.bio", {"memory": 2**30}, 300)
    assert (queue["max"], queue["max_amounts"]) == ({"cpu": "50%"}, {"cpu": 2})
    assert paths(cluster) == ["root", "root.default", "root.lab", "root.lab.bio"]

    sent_back = cluster.api.put("/queues/root.lab.bio", json=queue)
    assert (sent_back.status_code, sent_back.json()) == (200, queue)
    patched = cluster.api.patch("/queues/lab.bio", json={"weight": 3, "max": None}).json()
    assert (patched["weight"], patched["max"], patched["preempt_after"]) == (3, {}, 300)
    assert cluster.put_queue("lab.bio")["preempt_after"] is None


def test_shares_are_capped_by_demand_and_steady_shares_count_every_queue(cluster):
    cluster.put_queue("busy", weight=2)
    cluster.put_queue("idle")
    gate = cluster.gate()
    cluster.submit(gate.command(), count=10, queue="busy")
    cluster.submit(gate.command(), count=1)

    def cpu(field):
        return [cluster.get(f"/queues/{path}")[field].get("cpu", 0) for path in ("busy", "default", "idle")]

    assert cpu("demand") == [10, 1, 0]
    assert cpu("fair_share") == [3, 1, 0]
    assert cpu("steady_share") == [2, 1, 1]


def test_a_queue_with_live_jobs_or_children_is_neither_deleted_nor_split(cluster):
    cluster.put_queue("lab.bio")
    job = cluster.submit(["true"], queue="lab.bio", held=True)

    assert "lab.bio" in problem(cluster.api.delete("/queues/lab.bio"), 409)
    problem(cluster.api.delete("/queues/lab"), 409)
    problem(cluster.api.put("/queues/lab.bio.sub", json={}), 409)
    problem(configure(cluster, queues={"default": {}}), 409)

    cluster.act(job, "cancel")
    assert cluster.api.delete("/queues/lab.bio").status_code == 204
    problem(cluster.api.get("/queues/lab.bio"), 404)
    assert cluster.job(job)["queue"] == "root.lab.bio"
    assert cluster.api.post(f"/jobs/{job}/retry").status_code in (409, 422)


def test_a_job_is_refused_by_an_unknown_queue_a_parent_and_a_limit_on_task_size(cluster):
    cluster.put_queue("lab", max_task={"cpu": 2})
    cluster.put_queue("lab.bio")
    assert "lab.boi" in problem(post(cluster.api, queue="lab.boi"), 422)
    assert "root.lab" in problem(post(cluster.api, queue="lab"), 422)
    assert "root.lab" in problem(post(cluster.api, queue="lab.bio", resources={"cpu": 3}), 422)
    assert post(cluster.api, queue="lab.bio", resources={"cpu": 2}).status_code == 201


@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"weight": -1}, "weight"),
        ({"weight": "nan"}, "weight"),
        ({"wieght": 2}, "did you mean 'weight'"),
        ({"min": {"cpu": 3}, "max": {"cpu": 2}}, "above the maximum"),
        ({"policy": "os.system"}, "drf"),
        ({"policy": "fifo"}, "lea"),
    ],
)
def test_one_bad_queue_refuses_the_whole_configuration(cluster, settings, word):
    cluster.put_queue("kept", weight=5)
    before = cluster.get("/configuration")

    refused = configure(cluster, queues={"default": {"weight": 9}, "bad": settings, "bad.leaf": {}})

    detail = problem(refused, 422)
    assert "bad" in detail
    assert word in detail
    assert cluster.get("/configuration") == before
    assert paths(cluster) == ["root", "root.default", "root.kept"]


def test_a_dry_run_shows_the_changes_that_applying_then_makes(cluster):
    cluster.put_queue("old")
    before = cluster.get("/configuration")
    queues = {"default": {"weight": 3}, "new": {"policy": "FIFO"}}

    changes = configure(cluster, dry_run=True, queues=queues).json()["changes"]

    assert cluster.get("/configuration") == before
    actions = {change["queue"]: change["action"] for change in changes}
    assert actions == {"root.default": "change", "root.new": "add", "root.old": "remove"}
    assert configure(cluster, queues=queues).json()["changes"] == changes
    assert cluster.get("/queues/new")["policy"] == "fifo"
    assert configure(cluster, **cluster.get("/configuration")).json()["changes"] == []


def test_access_lists_add_up_down_the_tree(cluster):
    cluster.put_queue("lab", submitters=["@staff"], admins=["boss"])
    cluster.put_queue("lab.bio", submitters=["guest"])
    cluster.put_queue("lab.chem")
    staff = cluster.api_for(cluster.add_user("ana", groups=["other", "staff"]))
    guest, boss = (cluster.api_for(cluster.add_user(name)) for name in ("guest", "boss"))

    assert [post(api, queue="lab.bio").status_code for api in (staff, guest, boss)] == [201] * 3
    assert "lab.chem" in problem(post(guest, queue="lab.chem"), 403)
    inside, outside = post(staff, queue="lab.chem").json()["id"], post(staff).json()["id"]
    assert boss.post(f"/jobs/{inside}/cancel").status_code == 200
    problem(boss.post(f"/jobs/{outside}/cancel"), 403)
    problem(boss.get(f"/jobs/{inside}/logs"), 403)
    problem(boss.put("/queues/lab.bio", json={"weight": 100}), 403)

    cluster.api.patch("/users/ana", json={"groups": []}).raise_for_status()
    problem(post(staff, queue="lab.chem"), 403)


def test_placement_rules_are_tried_in_order(cluster):
    rules = [
        {"rule": "specified"},
        {"rule": "user", "create": True, "under": {"rule": "primary_group"}},
        {"rule": "any_group"},
        {"rule": "reject"},
    ]
    queues = {"default": {}, "bio": {"parent": True, "child_max": {"cpu": 1}}, "chem": {}}
    configure(cluster, queues=queues, placement=rules).raise_for_status()
    groups = {"ana.b": ["bio"], "ben": ["none", "chem"], "cy": []}
    ana, ben, cy = (cluster.api_for(cluster.add_user(name, groups=groups[name])) for name in groups)

    assert post(ana, queue="chem").json()["queue"] == post(ben).json()["queue"] == "root.chem"
    assert post(cy).status_code in (403, 422)
    job = post(ana).json()
    made = cluster.get(f"/queues/{job['queue']}")
    assert made["path"].split(".")[:-1] == ["root", "bio"]
    assert (made["automatic"], made["max_amounts"]) == (True, {"cpu": 1})

    cluster.act(job["id"], "cancel")
    assert made["path"] not in paths(cluster)


def test_a_limit_on_running_jobs_holds_the_next_back_and_says_so(cluster):
    cluster.put_queue("default", max_running_jobs=1)
    gate = cluster.gate()
    cluster.submit(gate.command())
    second = cluster.submit(["true"])
    gate.wait_for_starts(1)

    (reason,) = cluster.get(f"/jobs/{second}/why")["reasons"]
    assert "Queue default" in reason["message"]
    assert cluster.job(second)["state"] == "waiting"
    gate.open()
    assert cluster.wait(second)["state"] == "succeeded"
