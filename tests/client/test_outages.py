"""What the client does when replies are lost. A relay before a real server spoils chosen ones."""

import http.server
import threading

import pytest

from fairgrant import Client, FairgrantError, Refused, Unavailable
from tests.harness import free_port


class Relay(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(f"{self.command} {self.path}")
        headers = {name: value for name, value in self.headers.items() if name != "Host"}
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        cluster = self.server.cluster
        reply = cluster.api.request(self.command, cluster.url + self.path, content=content, headers=headers)
        is_target = self.server.target in self.server.seen[-1]
        fault = self.server.faults.pop(0) if is_target and self.server.faults else None
        if fault == "drop":
            return
        body = b"<html>" if isinstance(fault, int) else reply.content
        self.send_response(fault if isinstance(fault, int) else reply.status_code)
        self.send_header("Fairgrant-Attempt", reply.headers.get("Fairgrant-Attempt", "0"))
        if fault != "end early":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault in ("cut", "end early") else body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def spoiling(shared_cluster):
    """`spoiling("POST", "drop", 503)` gives a client whose next two POSTs take effect unbeknown to it."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        with Client(f"127.0.0.1:{relay.server_port}", shared_cluster.admin_token) as client:

            def spoil(target, *faults):
                relay.cluster, relay.target, relay.faults, relay.seen = (
                    shared_cluster,
                    target,
                    list(faults),
                    [],
                )
                return client, relay.seen

            yield spoil
        relay.shutdown()


def test_a_submit_whose_replies_are_lost_makes_one_job(spoiling, shared_cluster):
    client, seen = spoiling("POST", "drop", 503, "cut")
    job = client.submit(["true"], name="once")
    assert len(seen) == 4
    assert [each["id"] for each in shared_cluster.items("/jobs", search="once")] == [job.id]


@pytest.mark.parametrize("fault", ["drop", 503])
def test_a_change_that_is_not_safe_to_repeat_is_sent_once(spoiling, shared_cluster, fault):
    name = f"user-{fault}"
    shared_cluster.add_user(name)
    client, _ = spoiling("POST", fault)
    with pytest.raises(Unavailable) as caught:
        client.add_token(name)
    assert caught.value.code == "outcome_unknown"
    assert len(client.tokens(name)) == 2


def test_a_log_resumes_where_it_broke_off(spoiling, shared_cluster):
    shared_cluster.add_agent("a")
    client, _ = spoiling("/logs", "cut", 503, "drop", "cut", "end early")
    job = client.submit(["seq", 10000]).wait()
    assert b"".join(job.follow()) == b"".join(b"%d\n" % number for number in range(1, 10001))


@pytest.mark.parametrize("status", [200, 404])
def test_another_kind_of_server_is_named_as_such(spoiling, status):
    client, _ = spoiling("GET", status)
    with pytest.raises(FairgrantError, match="not as a Fairgrant server does"):
        client.jobs()


def test_a_submit_that_reached_nobody_is_known_to_have_changed_nothing():
    with Client(f"127.0.0.1:{free_port()}", patience=0.1) as client, pytest.raises(Unavailable) as caught:
        client.submit(["true"])
    assert (caught.value.code, caught.value.status) == ("unreachable", None)


def test_waiting_outlasts_a_restart_that_an_ordinary_call_would_not(cluster):
    with Client(cluster.url, cluster.admin_token, patience=0) as client:
        job = client.submit(["true"])
        cluster.server.kill()
        with pytest.raises(Unavailable):
            job.refresh()
        restart = threading.Thread(target=lambda: cluster.start().act(job.id, "cancel"))
        restart.start()
        assert job.wait().state == "cancelled"
        restart.join()


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:port", ","])
def test_a_malformed_address_is_refused(url):
    with pytest.raises(Refused, match="is not a server's address"):
        Client(url)
