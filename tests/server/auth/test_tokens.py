"""Tokens that expire, and the limit on wrong ones. Its tests have a loopback address each."""

import secrets
from datetime import datetime

import httpx
import pytest

from fairgrant import Client
from tests.dashboard.visitor import Visitor, words
from tests.harness import Cluster, wait_until
from tests.server.problems import problem


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.admin_token = "short"
        yield cluster.start()


def sender(cluster, address):
    """Gives a function that asks for /me with a token, from that address."""
    client = httpx.Client(transport=httpx.HTTPTransport(local_address=address, verify=False), timeout=60)
    return lambda token: client.get(f"{cluster.url}/api/v1/me", headers={"Authorization": f"Bearer {token}"})


def guess_until_refused(ask):
    for count in range(200):
        if (reply := ask(secrets.token_hex(4))).status_code == 429:
            return count, reply
    raise AssertionError("200 wrong tokens were looked at")


def test_a_token_expires_with_its_sessions_and_all_that_it_has_made(cluster):
    cluster.add_user("ana")
    token = cluster.cli("tokens", "add", "--user=ana", "--label=ci", "--expires-in=1h").stdout.strip()
    with Client(cluster.url, token) as ana:
        ends = ana.me()["token_expires_at"]
        assert [ana.add_token("ana", expires_in=life)["expires_at"] for life in (None, "9d")] == [ends, ends]
        assert datetime.fromisoformat(
            ana.add_token("ana", expires_in=60)["expires_at"]
        ) < datetime.fromisoformat(ends)
        assert {each["user"] for each in ana.tokens()} == {"ana"}
    browser = Visitor(cluster.url).sign_in(token)
    browser.send_form("users/ana/tokens", label="from the page")
    assert cluster.client.tokens("ana")[-1]["expires_at"] == ends

    brief = cluster.client.add_token("ana", expires_in=4)["token"]
    browser = Visitor(cluster.url).sign_in(brief)
    wait_until(lambda: cluster.api_for(brief).get("/me").status_code != 200)
    assert "expired at" in problem(cluster.api_for(brief).get("/me"), 401)
    assert browser.get("jobs").url.path == "/sign-in"
    assert "expired at" in words(
        browser.post("sign-in", data={"proof": browser.proof("sign-in"), "token": brief})
    )
    assert cluster.cli("tokens", "--all").stdout.split()[-1] == "expired"


def test_guessing_is_limited_and_locks_nobody_out(cluster):
    user, ask = cluster.add_user("ben"), sender(cluster, "127.0.0.2")
    assert ask("short").status_code == 200
    assert {ask("stale").status_code for _ in range(30)} == {401}

    allowed, refusal = guess_until_refused(ask)

    assert 19 <= allowed < 40
    assert "too many" in problem(refusal, 429)
    assert 1 <= int(refusal.headers["Retry-After"]) <= 3
    assert [ask(token).status_code for token in (user, cluster.agent_token, "short")] == [200, 200, 200]
    assert sender(cluster, "127.0.0.3")("wrong").status_code == 401
    wait_until(lambda: ask(secrets.token_hex(4)).status_code == 401, "the limit to ease")


def test_past_the_limit_a_right_guess_looks_like_a_wrong_one(cluster):
    ask = sender(cluster, "127.0.0.4")
    guess_until_refused(ask)
    # A try may come due between the two, and then the guess is fairly looked at.
    statuses = [ask("short").status_code]
    if statuses == [200]:
        ask = sender(cluster, "127.0.0.5")
        guess_until_refused(ask)
        statuses.append(ask("short").status_code)
    assert statuses[-1] == 429
    assert "could be guessed" in cluster.cli("doctor", check=False).stdout


def test_the_dashboard_shares_the_limit(cluster):
    browser = Visitor(cluster.url)
    proof = browser.proof("sign-in")
    _, refusal = guess_until_refused(
        lambda token: browser.post("sign-in", data={"proof": proof, "token": token})
    )
    assert "Too many wrong tokens" in words(refusal)
    assert guess_until_refused(sender(cluster, "127.0.0.1"))[0] < 10
    assert "cleo" in browser.sign_in(cluster.add_user("cleo")).text("jobs")
