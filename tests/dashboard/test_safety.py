"""Sign-in, forms from other sites, and who may see and do what."""

import time

import pytest
import sqlalchemy

from tests.dashboard.visitor import Visitor, words
from tests.harness.sql import connect

PAGES = ["", "queues", "queues/default", "fairness", "speculation", "jobs", "jobs/new", "nodes", "nodes/a"]
ADMIN_PAGES = ["users", "users/admin", "operations", "operations/audit", "queues/new", "queues/default/edit"]


def signed_in(visitor):
    return visitor.get("jobs", follow_redirects=False).status_code == 200


def test_a_link_signs_in_once_and_briefly_and_the_session_can_be_ended(make_cluster, database_url):
    cluster = make_cluster(database=database_url).start()
    ana = cluster.api_for(cluster.add_user("ana"))
    first, second, third = (ana.post("/sign-in-links").json()["path"] for _ in range(3))
    laptop, phone, late = (Visitor(cluster.url) for _ in range(3))

    reply = laptop.get(first, follow_redirects=False)
    assert {"HttpOnly", "SameSite=lax"} <= set(reply.headers["set-cookie"].split("; "))
    assert signed_in(laptop)
    assert "has been used or has expired" in words(phone.get(first))
    assert not signed_in(phone)
    assert phone.get(second).url.path == "/"

    with connect(database_url) as database:
        rows = database.execute(sqlalchemy.text("SELECT * FROM sessions ORDER BY id")).all()
        assert not any(secret in str(rows) for secret in (third.partition("=")[2], *laptop.cookies.values()))
        assert [row.kind for row in rows] == ["link", "browser", "browser"]
        assert rows[0].expires_at < time.time() + 601
        database.execute(sqlalchemy.text("UPDATE sessions SET expires_at = created_at WHERE kind = 'link'"))
    assert late.get(third).status_code == 403

    laptop.send_form(f"users/ana/sessions/{rows[2].id}/revoke")
    assert (signed_in(laptop), signed_in(phone)) == (True, False)
    ana.delete(f"/users/ana/tokens/{rows[1].token_id}").raise_for_status()
    assert not signed_in(laptop)


def test_signing_out_ends_the_session_and_not_just_the_cookie(site, admin):
    copied = Visitor(site.url)
    copied.cookies.update(admin.cookies)
    assert admin.send_form("sign-out").url.path == "/sign-in"
    assert not signed_in(copied)


def test_without_a_session_every_page_leads_to_sign_in(site):
    stranger = Visitor(site.url)
    for path in [*PAGES, *ADMIN_PAGES, "events", "jobs/1", "jobs/1/log"]:
        assert stranger.get(path).url.path == "/sign-in", path


def test_wrong_tokens_and_agents_tokens_open_nothing(site):
    stranger = Visitor(site.url)
    for token, complaint in [("nonsense", "wrong or revoked"), (site.agent_token, "role agent")]:
        reply = stranger.post("sign-in", data={"proof": stranger.proof("sign-in"), "token": token})
        assert complaint in words(reply)
        assert not signed_in(stranger)


@pytest.mark.parametrize(
    "wanted", ["//other.invalid/", "https://other.invalid/", "\\\\other.invalid", "a\r\nb: c"]
)
def test_sign_in_never_leads_to_another_site(site, admin, wanted):
    reply = admin.get("sign-in", params={"next": wanted}, follow_redirects=False)
    assert reply.headers["location"].startswith("./")
    assert str(reply.next_request.url).startswith(f"{site.url}/")


def test_a_form_needs_its_own_sessions_proof_and_the_cookie_opens_no_api(site, admin):
    job = site.submit(["true"], held=True)
    other = Visitor(site.url).sign_in(site.admin_token)
    for fields in ({}, {"proof": other.proof()}, {"proof": "é"}):
        assert admin.post(f"jobs/{job}/cancel", data=fields).status_code == 403
    assert admin.get(f"jobs/{job}/cancel").status_code == 405
    assert admin.post(f"api/v1/jobs/{job}/cancel").status_code == 401
    assert Visitor(site.url).post("sign-in", data={"token": site.admin_token}).status_code == 403
    assert site.job(job)["state"] == "waiting"


def test_every_page_and_error_carries_the_policy(admin):
    for path in [*PAGES, *ADMIN_PAGES, "jobs/999999", "jobs/x", "nowhere", "sign-in"]:
        reply = admin.get(path, headers={"Accept": "text/html"})
        assert reply.status_code < 500, path
        assert "default-src 'none'; script-src 'self';" in reply.headers["content-security-policy"], path
        assert reply.headers["content-type"].startswith("text/html"), path


def test_logs_and_environments_are_for_the_owner_and_admins(site, admin):
    token = site.add_user("owner")
    owner, other = (Visitor(site.url).sign_in(each) for each in (token, site.add_user("other")))
    command = ["sh", "-c", "echo log-of-$KEY >&2; exit 1"]
    job = site.wait(site.submit(command, env={"KEY": "s3cret"}, api=site.api_for(token)))["id"]

    # Refreshes share what they read, so those who may see it go first.
    for headers in ({}, {"Fairgrant-Refresh": "1"}):
        pages = [visitor.get(f"jobs/{job}", headers=headers).text for visitor in (owner, admin, other)]
        assert [("log-of-s3cret" in page, "KEY=s3cret" in page) for page in pages[:2]] == [(True, True)] * 2
        assert "s3cret" not in pages[2]
        assert "exit code 1" in pages[2]
    for path in (f"jobs/{job}/log?stream=stderr", f"jobs/new?clone={job}"):
        assert [visitor.get(path).status_code for visitor in (owner, other)] == [200, 403]
    assert [other.send_form(f"jobs/{job}/{action}").status_code for action in ("retry", "clone")] == [
        403,
        403,
    ]


def test_a_user_can_look_but_not_administer(site):
    user = Visitor(site.url).sign_in(site.add_user("plain"))
    for path in PAGES:
        assert not {"Edit", "Drain"} & set(user.words(path).split()), path
    for path in ADMIN_PAGES:
        assert user.get(path).status_code == 403, path
    actions = [
        "queues/new",
        "queues/default/edit",
        "queues/default/remove",
        "nodes/a/drain",
        "nodes/a/remove",
    ]
    actions += ["users", "users/plain", "users/plain/remove", "users/admin/tokens"]
    for path in [*actions, "users/admin/tokens/1/revoke", "users/admin/sessions/1/revoke"]:
        assert user.send_form(path, name="mole", role="admin", path="mole").status_code == 403, path
    assert "fg_" in words(user.send_form("users/plain/tokens"))
