"""What a client does when its server's port is another program's, or when the server has frozen."""

import contextlib
import http.server
import threading

import httpx
import pytest

from fairgrant import Client, Refused, Unavailable
from fairgrant.client import transport
from tests.harness import wait_until

UNSET = {"FAIRGRANT_URL": None, "FAIRGRANT_TOKEN": None}


class Stranger(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.heard.append(self.requestline + str(self.headers))
        real = self.server.real
        body = httpx.get(real + self.path, trust_env=False).content if real else b'{"status": "ok"}'
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def stranger(port, asking=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Stranger) as server:
        server.heard, server.real = [], asking
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.heard
        server.shutdown()


def test_a_stored_token_goes_only_to_a_server_that_knows_it(make_cluster, monkeypatch, tmp_path):
    cluster = make_cluster()
    cluster.data = cluster.home / ".local/share/fairgrant"
    cluster.start()
    (cluster.data / "admin.token").write_text(cluster.admin_token)
    ana, as_ana = cluster.add_user("ana"), {**UNSET, "XDG_CONFIG_HOME": tmp_path}
    cluster.cli("login", cluster.url, input=ana, env=as_ana)
    assert "ana" in cluster.cli("users", "me", env=as_ana).stdout
    monkeypatch.setenv("XDG_DATA_HOME", str(cluster.data.parent))
    with Client() as client:
        assert client.me()["name"] == "admin"
        port = cluster.port
        cluster.server.kill()
        with stranger(port) as heard:
            for env in (UNSET, as_ana):
                assert "did not prove" in cluster.cli("jobs", env=env, check=False).stderr
            with pytest.raises(Refused, match="did not prove"):
                client.me()

        cluster.url = None
        with stranger(port):  # so that the server gets another
            cluster.start()
        with stranger(port, asking=cluster.url) as passed_on, pytest.raises(Refused, match="did not prove"):
            client.me()
    assert (len(heard), len(passed_on)) == (3, 1)
    assert not any(token in each for each in heard + passed_on for token in (ana, cluster.admin_token))


def test_a_frozen_server_is_named_early_and_nobody_is_told_to_start_one(cluster, monkeypatch):
    cluster.server.freeze()
    command = cluster.spawn("jobs", "jobs")
    wait_until(lambda: "may be stopped or overloaded" in command.output(), timeout=45)
    monkeypatch.setattr(transport, "_REPLY_SECONDS", 0.1)
    with Client(cluster.url, cluster.admin_token, patience=0) as client, pytest.raises(Unavailable) as caught:
        client.me()
    assert "does not answer" in caught.value.detail
    assert "fairgrant up" not in caught.value.detail
    cluster.server.thaw()
    assert command.wait() == 0
