import os
import stat

import pytest
from click.testing import CliRunner

from fairgrant import Client, Refused
from fairgrant.cli import main
from fairgrant.connection import local
from tests.cli.keyboard import Keyboard
from tests.harness import wait_until


@pytest.fixture(scope="module")
def token(shared_cluster):
    return shared_cluster.add_user("ana")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "config/fairgrant/login.json"


def run(*arguments, typed=None, code=0):
    result = CliRunner().invoke(main, arguments, input=typed, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture
def logged_in(shared_cluster, token):
    run("login", shared_cluster.url, typed=f"\ufeff{token}\r\n")


def test_a_terminal_is_asked_for_both_and_never_shows_the_token(shared_cluster, token, stored):
    env = shared_cluster.bare_env(XDG_CONFIG_HOME=stored.parents[1])
    command = ["sh", "-c", 'umask 0; exec "$@"', "sh", *shared_cluster.program, "login"]
    with Keyboard(command, env) as terminal:
        terminal.expect("Server:")
        terminal.type(f"{shared_cluster.url.removeprefix('http://')}/\n")
        terminal.expect("Token:")
        wait_until(lambda: not terminal.echoes, "the echo to be off")
        terminal.type(f"{token}\n")
        assert terminal.wait() == 0
        assert f"Logged in to {shared_cluster.url} as ana" in terminal.text
        assert token not in terminal.text
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600
    assert os.listdir(stored.parent) == [stored.name]


def test_commands_and_python_use_the_login_until_logout(logged_in, stored):
    assert "ana" in run("users", "me")
    with Client() as client:
        assert client.me()["name"] == "ana"
    assert run("logout") == "Logged out.\n"
    assert not stored.exists()
    assert run("logout") == "No login is stored.\n"


def test_the_environment_comes_first(shared_cluster, logged_in, monkeypatch):
    monkeypatch.setenv("FAIRGRANT_TOKEN", shared_cluster.admin_token)
    with Client() as client:
        assert client.me()["role"] == "admin"
    assert "FAIRGRANT_TOKEN is set" in run("logout")


def test_the_token_goes_to_no_other_address_no_agent_and_no_task(
    shared_cluster, token, logged_in, monkeypatch
):
    url = shared_cluster.url
    assert local.find_server(f"{url}/", None, "admin")[:2] == ([url], token)
    for other in (f"{url}0", f"{url}/path", f"{url},{url}0", url.replace("http:", "https:")):
        assert local.find_server(other, None, "admin")[1] is None
    assert local.split_urls(",".join(local.split_urls("http://"))) == ["http://"]
    assert local.find_server(url, None, "agent")[1] is None
    monkeypatch.setenv("FAIRGRANT_JOB", "1")
    with Client(url) as client, pytest.raises(Refused, match="needs a token"):
        client.me()
    assert "task" in run("login", url, typed=token, code=1)


def test_a_failed_login_leaves_the_last_one(shared_cluster, logged_in, stored, monkeypatch):
    before, url = stored.read_bytes(), shared_cluster.url
    monkeypatch.setenv("FAIRGRANT_TOKEN", shared_cluster.admin_token)
    assert "wrong or revoked" in run("login", url, typed="wrong", code=1)
    assert "role agent" in run("login", url, typed=shared_cluster.agent_token, code=1)
    assert "give the token" in run("login", url, typed="\n", code=2)
    assert "not a server's address" in run("login", url.replace("http:", "ftp:"), typed="t", code=1)
    assert stored.read_bytes() == before


@pytest.mark.parametrize("content", [b"", b"[]", b'{"url": 1, "token": 2}', b"\xff\xfe\xfd"])
def test_a_damaged_file_is_named_and_can_be_replaced(shared_cluster, token, logged_in, stored, content):
    stored.write_bytes(content)
    assert f"{stored} is damaged" in run("jobs", code=1)
    run("login", shared_cluster.url, typed=token)
    assert "ana" in run("users", "me")
