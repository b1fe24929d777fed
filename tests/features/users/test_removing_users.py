"""A user who is removed, and a new one of the same name."""

import sqlalchemy

from fairgrant import Client
from tests.dashboard.visitor import Visitor
from tests.harness import wait_until
from tests.harness.sql import connect
from tests.server.problems import problem


def test_live_jobs_are_cancelled_openly_and_a_namesake_gets_nothing(make_cluster, database_url):
    cluster = make_cluster(database=database_url).start()
    cluster.add_agent("a", cpu=1)
    token = cluster.add_user("ana")
    ana, admin, gate = Client(cluster.url, token), cluster.client, cluster.gate()
    cluster.put_queue("hers", submitters=["ana"], admins=["ana", "@ops"], weight=3)
    configuration = cluster.get("/configuration") | {"max_running_jobs_by_user": {"ana": 5, "ben": 2}}
    cluster.api.put("/configuration", json=configuration).raise_for_status()
    admin.set_settings(max_stored_bytes={"ana": "1T"})
    (cluster.work / "data").write_text("hers")
    fields = {"ship": True, "cwd": cluster.work, "env": {"SECRET": "hush"}, "idempotency_key": "k"}
    done = ana.submit(["sh", "-c", "cat data > {output}; echo hi"], output="out", **fields).wait()
    shipment, secret = done.info["stages"][0]["ship"], ana.webhook_secret("ana")
    browser = Visitor(cluster.url)
    browser.get(ana.sign_in_link())
    sweep = cluster.submit(gate.command(), count=3, api=cluster.api_for(token))
    gate.wait_for_starts(1)

    page = Visitor(cluster.url)
    page.get(admin.sign_in_link())
    assert "1 live job" in page.words("users/ana")
    assert f"cancelled: {sweep}." in cluster.cli("users", "remove", "ana").stderr
    assert admin.audit(action="user.remove")[0]["detail"] == {"cancelled_jobs": [sweep]}
    new_token = cluster.add_user("ana")
    assert (cluster.job(sweep)["state"], len(gate.starts())) == ("cancelled", 1)
    assert cluster.api.post(f"/jobs/{sweep}/retry").json()["code"] == "owner_removed"

    new, api = Client(cluster.url, new_token), cluster.api_for(new_token)
    assert cluster.job(done.id)["owner"] == "ana-removed-1"
    for path in ("logs", "outputs"):
        problem(api.get(f"/jobs/{done.id}/{path}"), 403)
    assert "hush" not in api.get(f"/jobs/{done.id}").text
    problem(api.post("/jobs", json={"command": ["true"], "ship": shipment}), 422)
    problem(api.post("/jobs", json={"command": ["true"], "queue": "hers"}), 403)
    assert [(it["stored_bytes"], it["max_stored_bytes"]) for it in new.limits()] == [(0, 100 * 2**30)]
    assert new.submit(["true"], idempotency_key="k").id > sweep
    assert new.webhook_secret("ana") != secret
    assert browser.get("jobs").url.path == "/sign-in"
    configuration = cluster.get("/configuration")
    assert configuration["queues"]["root.hers"] == {"submitters": [], "admins": ["@ops"], "weight": 3}
    assert configuration["max_running_jobs_by_user"] == {"ben": 2}

    admin.job(done.id).fetch(cluster.folder / "back")
    assert (cluster.folder / "back/out").read_text() == "hers"


def test_jobs_that_outlived_their_owner_are_cancelled_before_they_can_start(make_cluster):
    cluster = make_cluster().start()
    job = cluster.submit(["true"], api=cluster.api_for(cluster.add_user("ana")))
    cluster.server.kill()
    with connect(f"sqlite:///{cluster.data}/fairgrant.db") as database:
        database.execute(sqlalchemy.text("DELETE FROM users WHERE name = 'ana'"))
        database.commit()
    cluster.start().add_agent("a")
    assert (cluster.wait(job)["state"], cluster.attempts(job)) == ("cancelled", [])


def test_a_task_that_had_yet_to_reach_its_node_never_starts(make_cluster):
    cluster = make_cluster().start()
    link = cluster.link()
    agent = cluster.add_agent("a", url=link.url)
    link.cut()
    wait_until(lambda: "cannot reach" in agent.output())
    job = cluster.submit(["true"], api=cluster.api_for(cluster.add_user("ana")))
    cluster.wait_for_tasks(job, running=1)
    assert cluster.client.remove_user("ana") == [job]
    link.mend()
    assert cluster.wait(job)["state"] == "cancelled"
    assert [each["message"] for each in cluster.attempts(job)] == ["it was never started"]
