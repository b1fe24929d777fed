"""Tokens and roles."""

import contextlib
import re

import sqlalchemy
from fastapi.routing import iter_route_contexts

from fairgrant.serve import create_app
from fairgrant.server.context import Server
from fairgrant.store.database import Database
from tests.dashboard.visitor import Visitor
from tests.harness.sql import connect
from tests.server.problems import problem

USER = {"user", "owner", "admin"}
OWNER = {"owner", "admin"}
ADMIN = {"admin"}
TASK = {"task"}  # of the job in the path
SIGNED_OUT = {"nobody", "stranger"}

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
    "POST /jobs/cancel": USER,
    "POST /jobs/retry": USER,
    "GET /jobs/*/outputs": OWNER,
    "POST /jobs/*/outputs/files": OWNER,
    "GET /jobs/*/outputs/archive": OWNER,
    "POST /shipments": USER,
    "GET /shipments/*": USER,
    "POST /shipments/*/files": USER,
    "POST /jobs/*/hold": OWNER,
    "POST /jobs/*/release": OWNER,
    "POST /jobs/*/retry": OWNER,
    "POST /jobs/*/cancel": OWNER,
    "GET /jobs/*/gang": TASK,
    "POST /jobs/*/gang/calls": TASK,
    "POST /jobs/*/gang/retire": TASK,
    "POST /jobs/*/gang/abort": TASK,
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
    "GET /pools": USER,
    "GET /pools/*": USER,
    "PUT /pools/*": ADMIN,
    "PATCH /pools/*": ADMIN,
    "POST /pools/*/retry": ADMIN,
    "DELETE /pools/*": ADMIN,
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
    "GET /nodes/*/turns/*/workspace": {"agent", "admin"},
    "POST /nodes/*/turns/*/workspace/files": {"agent", "admin"},
    "PUT /nodes/*/turns/*/output": {"agent", "admin"},
    "POST /nodes/*/turns/*/output/files": {"agent", "admin"},
    "GET /drivers/*/relay": OWNER,
    "POST /drivers/*/relay": OWNER,
    "POST /drivers/*/relay/*": TASK,
}
# Outside /api/v1: those that take a token, those that take a session, and those that take nothing.
OUTER_ROUTES = {"GET /metrics": USER}
PAGES = {
    **{
        f"GET /{path}": USER
        for path in ("", "events", "fairness", "speculation", "jobs", "jobs/new", "jobs/*")
    },
    **{f"GET /{path}": USER for path in ("queues", "queues/*", "nodes", "nodes/*")},
    "POST /jobs/new": USER,
    **{f"{method} /jobs/{action}": USER for method in ("GET", "POST") for action in ("cancel", "retry")},
    "GET /jobs/*/log": OWNER,
    "GET /jobs/*/outputs": OWNER,
    "POST /jobs/*/clone": OWNER,
    "POST /jobs/*/*": OWNER,
    "POST /jobs/*/remove": OWNER,
    "GET /queues/new": ADMIN,
    "POST /queues/new": ADMIN,
    "GET /queues/*/edit": ADMIN,
    "POST /queues/*/edit": ADMIN,
    "POST /queues/*/remove": ADMIN,
    "POST /nodes/*/*": ADMIN,
    "GET /pools/*": USER,
    **{f"{method} /{path}": ADMIN for method in ("GET", "POST") for path in ("new-pool", "pools/*/edit")},
    "POST /pools/*/*": ADMIN,
    "GET /operations": ADMIN,
    "POST /operations": ADMIN,
    "GET /operations/audit": ADMIN,
    "POST /operations/prune": ADMIN,
    "POST /operations/backup": ADMIN,
    "GET /users": ADMIN,
    "POST /users": ADMIN,
    "GET /users/*": OWNER,
    "POST /users/*": ADMIN,
    "POST /users/*/tokens": OWNER,
    "POST /users/*/tokens/*/revoke": OWNER,
    "POST /users/*/sessions/*/revoke": OWNER,
    "POST /users/*/webhook-secret/*": OWNER,
    "POST /users/*/remove": ADMIN,
    "POST /sign-out": USER,
}
OPEN = {
    "GET /healthz",
    "GET /readyz",
    "GET /openapi.json",
    "GET /sign-in",
    "POST /sign-in",
    "GET /static/*/*",
}
API_DOCS = {"GET /docs", "GET /docs/oauth2-redirect", "GET /static-offline-docs"}

# What is checked before a job's owner is.
BODIES = {"files": {"pieces": []}, "hand-back": {"replacement": 1}, "run": {"key": "k", "command": ["true"]}}
LAST_WORDS = {
    "/jobs/*/*": "cancel",
    "/nodes/*/*": "resume",
    "/pools/*/*": "retry",
    "/users/*/webhook-secret/*": "show",
}


def test_every_route_has_an_entry_in_a_table(tmp_path):
    with contextlib.closing(Database(f"sqlite:///{tmp_path}/test.db")) as database:
        database.open()
        app = create_app(Server(database, tmp_path, {"admin": "a", "agent": "b"}, 60))
    served = {
        f"{method} {re.sub(r'{.*?}', '*', route.path)}"
        for route in iter_route_contexts(app.routes)
        for method in (route.methods or {"GET"}) - {"HEAD"}
    }
    in_api = {route.replace(" ", " /api/v1") for route in ROUTES | INNER_ROUTES}
    assert served == {*in_api, *OUTER_ROUTES, *PAGES, *OPEN, *API_DOCS, "GET /ca.crt", "GET /healthz/proof"}


def filled(pattern, job):
    names = {"jobs": job, "drivers": job, "queues": "scratch", "nodes": "absent", "users": "ana"}
    if pattern in LAST_WORDS:
        pattern = pattern[:-1] + LAST_WORDS[pattern]
    return pattern.replace("*", str(names.get(pattern.split("/")[1])), 1).replace("*", "999999")


def ended_job_and_its_token(cluster, api):
    job = cluster.submit(["sh", "-c", "echo $FAIRGRANT_TASK_TOKEN"], gang=True, api=api)
    cluster.wait(job)
    return job, cluster.logs(job).decode().strip()


def test_each_route_lets_in_exactly_its_roles(cluster):
    owner = cluster.api_for(cluster.add_user("ana"))
    (job, token), (_, other_token) = (ended_job_and_its_token(cluster, owner) for _ in range(2))
    driver = owner.post("/drivers", json={}).json()["id"]
    apis = {
        "nobody": cluster.api_for(None),
        "stranger": cluster.api_for("not-a-token"),
        "agent": cluster.api_for(cluster.agent_token),
        "task": cluster.api_for(token),
        "another job's task": cluster.api_for(other_token),
        "user": cluster.api_for(cluster.add_user("ben")),
        "owner": owner,
        "admin": cluster.api,
    }

    for route, allowed in (OUTER_ROUTES | INNER_ROUTES | ROUTES).items():
        method, pattern = route.split()
        path = filled(pattern, driver if pattern.endswith("relay") else job)
        for role, api in apis.items():
            body = None if method in ("GET", "DELETE") else BODIES.get(path.rpartition("/")[2], {})
            reply = api.request(method, cluster.url + path if route in OUTER_ROUTES else path, json=body)
            if role in allowed:
                assert reply.status_code not in (401, 403), (route, role)
                assert reply.status_code < 500, (route, role)
            else:
                assert reply.status_code == (401 if role in SIGNED_OUT else 403), (route, role)
                problem(reply, reply.status_code)


def test_each_page_lets_in_exactly_its_roles(cluster):
    tokens = {"user": cluster.add_user("ben"), "owner": cluster.add_user("ana"), "admin": cluster.admin_token}
    job = cluster.wait(cluster.submit(["true"], api=cluster.api_for(tokens["owner"])))["id"]
    visitors = {role: Visitor(cluster.url).sign_in(token) for role, token in tokens.items()}
    proofs = {role: visitor.proof() for role, visitor in visitors.items()}
    # A token is no session, whoever's it is.
    visitors["nobody"] = Visitor(cluster.url)
    visitors["nobody"].headers["Authorization"] = f"Bearer {cluster.admin_token}"

    for route, allowed in PAGES.items():
        method, pattern = route.split()
        for role, visitor in visitors.items():
            if route == "POST /sign-out" and role == "owner":
                continue  # she has just been removed
            form = {"proof": proofs.get(role, "")} if method == "POST" else None
            with visitor.stream(method, filled(pattern, job), data=form, follow_redirects=False) as reply:
                is_turned_away = "sign-in" in reply.headers.get("location", "") and route != "POST /sign-out"
            assert reply.status_code < 500, (route, role)
            if role == "nobody":
                assert "sign-in" in reply.headers["location"], route
            else:
                assert not is_turned_away, (route, role)
                assert (reply.status_code != 403) == (role in allowed), (route, role)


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
