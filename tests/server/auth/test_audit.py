"""The record of admins' changes."""

import pytest

from tests.server.test_access import ADMIN, ROUTES

pytestmark = pytest.mark.parametrize("shared_database_url", ["postgresql"], indirect=True)


def test_every_route_by_which_only_an_admin_changes_something_leaves_one_entry(cluster):
    boss = cluster.api_for(cluster.add_user("boss", role="admin"))
    cluster.add_agent("gone").stop()
    calls = {
        "PUT /queues/*": ("bio", {"weight": 2}, "queue.set"),
        "PATCH /queues/*": ("bio", {"weight": 3}, "queue.set"),
        "DELETE /queues/*": ("bio", None, "queue.remove"),
        "PUT /configuration": ("", {"queues": {"ml": {}}}, "configuration.apply"),
        "POST /nodes/*/drain": ("a", None, "node.drain"),
        "POST /nodes/*/resume": ("a", None, "node.resume"),
        "DELETE /nodes/*": ("gone", None, "node.remove"),
        "POST /users": ("", {"name": "ben"}, "user.add"),
        "PATCH /users/*": ("ben", {"role": "admin"}, "user.set"),
        "DELETE /users/*": ("ben", None, "user.remove"),
        "PUT /pools/*": ("hpc", {"max_agents": 0}, "pool.set"),
        "PATCH /pools/*": ("hpc", {"time_limit": "2h"}, "pool.set"),
        "POST /pools/*/retry": ("hpc", None, "pool.retry"),
        "DELETE /pools/*": ("hpc", None, "pool.remove"),
        "PATCH /settings": ("", {"keep_jobs": "90d"}, "settings.set"),
        "POST /prune": ("", {"older_than": "9d"}, "prune"),
        "POST /backup": ("", None, "backup"),
    }
    changing = {route for route, who in ROUTES.items() if who == ADMIN and route[:3] != "GET"}
    assert calls.keys() == changing - {"POST /whatifs", "POST /whatifs/*/cancel"}

    for route, (name, body, _) in calls.items():
        boss.request(*route.replace("*", name).split(), json=body).raise_for_status()
    assert boss.delete("/queues/default").status_code == 409
    boss.put("/configuration?dry_run=true", json={}).raise_for_status()

    cluster.restart()
    entries = cluster.client.audit(user="boss")[::-1]
    assert [each["action"] for each in entries] == [action for _, _, action in calls.values()]
    assert {each["address"] for each in entries} == {"127.0.0.1"}
    assert (entries[1]["subject"], entries[1]["detail"]) == (
        "root.bio",
        {"before": {"weight": 2}, "after": {"weight": 3}},
    )
    assert entries[8]["detail"] == {"before": {"role": "user"}, "after": {"role": "admin"}}
    assert len(cluster.cli("audit", "--action", "queue", "--subject", "bio").stdout.splitlines()) == 4


def test_what_an_admin_does_to_anothers_jobs_and_tokens_is_recorded_without_secrets(cluster, ana):
    start = cluster.client.audit(limit=1)[0]["id"]
    ana.submit(["true"]).wait().remove()
    ana.add_token("ana")
    cluster.client.submit(["true"], held=True).cancel()

    job = cluster.client.job(ana.submit(["false"], resources={"absent": 1}).id)
    job.hold().release().cancel().retry().cancel().wait().remove()
    token = cluster.client.add_token("ana", label="laptop")
    cluster.client.remove_token("ana", token["id"])
    secret = cluster.client.webhook_secret("ana", renew=True)

    entries = [each for each in cluster.client.audit()[::-1] if each["id"] > start]
    assert [each["action"] for each in entries] == [
        *(f"job.{action}" for action in ("hold", "release", "cancel", "retry", "cancel", "remove")),
        *("token.add", "token.remove", "webhook_secret.renew"),
    ]
    assert (entries[0]["subject"], entries[0]["detail"]) == (str(job.id), {"owner": "ana"})
    assert token["token"] not in str(entries)
    assert secret not in str(entries)
