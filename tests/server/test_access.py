"""Tokens and roles."""

import re

import sqlalchemy

from tests.harness.sql import connect
from tests.server.problems import problem

USER = {"user", "owner", "admin"}
OWNER = {"owner", "admin"}
ADMIN = {"admin"}

# Who is let in. The job and the user in a path are the owner's.
ROUTES = {
    "GET /me": USER | {"agent"},
    "POST /jobs": USER,
    "GET /jobs": USER,
    "GET /jobs/*": USER,
    "GET /jobs/*/attempts": USER,
    "GET /jobs/*/failures": USER,
    "GET /jobs/*/why": USER,
    "GET /jobs/*/spec": OWNER,
    "GET /jobs/*/logs": OWNER,
    "POST /jobs/*/hold": OWNER,
    "POST /jobs/*/release": OWNER,
    "POST /jobs/*/retry": OWNER,
    "POST /jobs/*/cancel": OWNER,
    "GET /jobs/*/gang": set(),  # only the job's own tasks, as for the three below
    "POST /jobs/*/gang/calls": set(),
    "POST /jobs/*/gang/retire": set(),
    "POST /jobs/*/gang/abort": set(),
    "GET /queues": USER,
    "GET /queues/*": USER,
    "PUT /queues/*": ADMIN,
    "PATCH /queues/*": ADMIN,
    "DELETE /queues/*": ADMIN,
    "GET /configuration": USER,
    "PUT /configuration": ADMIN,
    "GET /nodes": USER,
    "GET /nodes/*": USER,
    "POST /nodes/*/drain": ADMIN,
    "POST /nodes/*/resume": ADMIN,
    "DELETE /nodes/*": ADMIN,
    "POST /drivers": USER,
    "GET /drivers/*": OWNER,
    "POST /drivers/*/requests": OWNER,
    "POST /drivers/*/requests/*/hand-back": OWNER,
    "POST /drivers/*/requests/*/run": OWNER,
    "POST /drivers/*/close": OWNER,
    "GET /requests": USER,
    "GET /grants": USER,
    "GET /copies": USER,
    "GET /preemptions": USER,
    "GET /report": USER,
    "POST /whatifs": ADMIN,
    "GET /whatifs/*": ADMIN,
    "POST /whatifs/*/cancel": ADMIN,
    "GET /history": USER,
    "GET /history/shares": USER,
    "POST /sign-in-links": USER,
    "GET /users": ADMIN,
    "POST /users": ADMIN,
    "GET /users/*": ADMIN,
    "PATCH /users/*": ADMIN,
    "GET /users/*/tokens": OWNER,
    "POST /users/*/tokens": OWNER,
    "DELETE /users/*/tokens/*": OWNER,
    "GET /users/*/webhook-secret": OWNER,
    "POST /users/*/webhook-secret": OWNER,
    "GET /tokens": USER,
    "GET /settings": USER,
    "PATCH /settings": ADMIN,
    "GET /limits": USER,
    "GET /audit": ADMIN,
    "GET /doctor": USER,
    "POST /prune": ADMIN,
    "POST /backup": ADMIN,
    "GET /jobs/*/webhooks": OWNER,
    "DELETE /jobs/*": OWNER,
    "DELETE /users/*": ADMIN,
}
# Only our own processes call these, so the OpenAPI document leaves them out.
INNER_ROUTES = {
    "POST /nodes/*/sync": {"agent", "admin"},
    "PUT /nodes/*/logs/*/*/*": {"agent", "admin"},
}
# A body that is checked before its job's owner is.
BODIES = {"hand-back": {"replacement": 1}, "run": {"key": "k", "command": ["true"]}}


def test_every_route_has_an_entry_in_the_table(cluster):
    paths = cluster.api.get(f"{cluster.url}/openapi.json").json()["paths"]
    documented = {
        f"{method.upper()} {re.sub(r'{.*?}', '*', path.removeprefix('/api/v1'))}"
        for path, methods in paths.items()
        for method in methods
        if path.startswith("/api/v1/")
    }
    assert documented == ROUTES.keys()


def test_each_route_lets_in_exactly_its_roles(cluster):
    apis = {
        "nobody": cluster.api_for(None),
        "stranger": cluster.api_for("not-a-token"),
        "agent": cluster.api_for(cluster.agent_token),
        "user": cluster.api_for(cluster.add_user("ben")),
        "owner": cluster.api_for(cluster.add_user("ana")),
        "admin": cluster.api,
    }
    job = cluster.wait(cluster.submit(["true"], api=apis["owner"]))["id"]
    names = {"jobs": job, "drivers": job, "queues": "scratch", "nodes": "absent", "users": "ana"}

    for route, allowed in (INNER_ROUTES | ROUTES).items():
        method, pattern = route.split()
        path = pattern.replace("*", str(names.get(pattern.split("/")[1])), 1).replace("*", "999999")
        for role, api in apis.items():
            body = None if method in ("GET", "DELETE") else BODIES.get(path.rpartition("/")[2], {})
            reply = api.request(method, path, json=body)
            if role in allowed:
                assert reply.status_code not in (401, 403), (route, role)
                assert reply.status_code < 500, (route, role)
            else:
                assert reply.status_code == (401 if role in ("nobody", "stranger") else 403), (route, role)
                problem(reply, reply.status_code)


def test_a_missing_token_is_refused_before_the_body_is_looked_at(cluster):
    reply = cluster.api_for(None).post("/jobs", content=b"{", headers={"Content-Type": "application/json"})
    assert "token" in problem(reply, 401)
    assert reply.headers["WWW-Authenticate"].startswith("Bearer")


def test_only_the_owner_and_admins_see_a_jobs_environment(cluster):
    ana, ben = (cluster.api_for(cluster.add_user(name)) for name in ("ana", "ben"))
    live = cluster.submit(["true"], env={"KEY": "s3cret"}, held=True, api=ana)
    ended = cluster.wait(cluster.submit(["true"], env={"KEY": "s3cret"}, api=ana))["id"]

    for path in ("/jobs", f"/jobs/{live}", f"/jobs/{ended}", f"/jobs/{ended}?wait=1"):
        seen = ["s3cret" in api.get(path).raise_for_status().text for api in (ana, cluster.api, ben)]
        assert seen == [True, True, False], path


def test_a_token_is_shown_once_stored_hashed_and_dead_once_revoked(cluster):
    first = cluster.add_user("ana")
    second = cluster.api_for(first).post("/users/ana/tokens").json()
    old, new = cluster.api_for(first), cluster.api_for(second["token"])
    assert old.get("/me").json()["name"] == new.get("/me").json()["name"] == "ana"

    shown = "".join(cluster.api.get(path).text for path in ("/users", "/users/ana", "/users/ana/tokens"))
    with connect(cluster.database) as database:
        tables = sqlalchemy.inspect(database).get_table_names()
        stored = str([database.exec_driver_sql(f'SELECT * FROM "{table}"').all() for table in tables])
    assert "'ana'" in stored
    visible = shown + stored + cluster.server.output()
    for token in (first, second["token"], cluster.admin_token, cluster.agent_token):
        assert token not in visible

    assert old.delete(f"/users/ana/tokens/{second['id']}").status_code == 204
    problem(new.get("/me"), 401)
    assert cluster.api.delete("/users/ana").status_code == 204
    problem(old.get("/me"), 401)


def test_a_user_cannot_revoke_anothers_token_through_their_own_path(cluster):
    ana, ben = (cluster.api_for(cluster.add_user(name)) for name in ("ana", "ben"))
    (token,) = cluster.items("/users/ana/tokens")
    problem(ben.delete(f"/users/ben/tokens/{token['id']}"), 404)
    assert ana.get("/me").status_code == 200


def test_a_change_of_role_holds_from_the_next_request(cluster):
    ana = cluster.api_for(cluster.add_user("ana", role="admin"))
    assert ana.get("/users").status_code == 200
    cluster.api.patch("/users/ana", json={"role": "user"}).raise_for_status()
    problem(ana.get("/users"), 403)


def test_a_name_is_given_once_and_the_admin_cannot_be_locked_out(cluster):
    cluster.add_user("ana")
    assert "ana" in problem(cluster.api.post("/users", json={"name": "ana", "role": "admin"}), 409)
    problem(cluster.api.delete("/users/admin"), 409)
    problem(cluster.api.patch("/users/admin", json={"role": "user"}), 409)


def test_no_secret_of_the_server_or_agent_reaches_a_task(cluster):
    job = cluster.wait(cluster.submit(["env"]))["id"]
    environment = cluster.logs(job).decode()
    assert f"FAIRGRANT_JOB={job}\n" in environment
    assert cluster.admin_token not in environment
    assert cluster.agent_token not in environment
