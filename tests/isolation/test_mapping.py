"""Giving users accounts, by each way in. No task runs here, so none of it needs root."""

import os

import pytest

from fairgrant import Refused
from tests.dashboard.visitor import Visitor, words


def test_the_command_line_gives_shows_and_takes_away_an_account(shared_cluster):
    shared_cluster.cli("users", "add", "ana", "--account", "akim")
    assert "akim" in shared_cluster.cli("users", "set", "ana", "--group", "bio").stdout
    shared_cluster.cli("users", "set", "ana", "--account", "")
    assert shared_cluster.client.user("ana")["account"] is None
    latest = shared_cluster.client.audit(subject="ana")[0]
    assert latest["detail"] == {"before": {"account": "akim"}, "after": {"account": None}}


@pytest.mark.parametrize(
    ("account", "cause"),
    [("root", "mapped to root"), ("0", "id -un"), ("a b", "id -un"), ("-rf", "id -un"), ("a\0", "id -un")],
)
def test_root_and_what_is_no_name_are_refused(shared_cluster, account, cause):
    with pytest.raises(Refused, match=cause):
        shared_cluster.client.set_user("admin", account=account)


def test_the_users_page_sets_an_account_and_keeps_a_bad_one_for_mending(shared_cluster):
    token = shared_cluster.add_user("ben")
    with Visitor(shared_cluster.url) as admin, Visitor(shared_cluster.url) as ben:
        admin.sign_in(shared_cluster.admin_token)
        refusal = admin.edit("users/ben", role="user", account="root")
        assert "no user can be mapped to root" in words(refusal)
        assert 'value="root"' in refusal.text

        admin.edit("users/ben", role="user", account="bkato")
        assert ben.sign_in(token).send_form("users/ben", role="user", account="akim").status_code == 403
        assert "tasks run as bkato" in ben.words("users/ben")

        admin.edit("users/ben", role="user", account="")
        assert "No account" in ben.words("users/ben")


def test_a_node_says_how_it_keeps_tasks_apart(shared_cluster):
    shared_cluster.add_agent("a", "--cgroups=off")
    mode = shared_cluster.get("/nodes/a")["accounts"]
    assert mode == ("shared" if os.geteuid() else "trusting")
    assert {mode, "watchdog"} <= set(shared_cluster.cli("nodes").stdout.split())
    with Visitor(shared_cluster.url) as admin:
        assert "CPU and processes are not limited" in admin.sign_in(shared_cluster.admin_token).words(
            "nodes/a"
        )
