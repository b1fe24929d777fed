"""A server beyond loopback, with its own CA. It listens in a private network."""

import re
import shlex
import socket
import socketserver
import ssl
import sys
import threading

import httpx
import pytest

from fairgrant import Client, Executor, Refused, Unavailable
from tests.features.gangs.networks import ip, private_network
from tests.harness import Cluster, free_port, wait_until
from tests.server.auth.test_tls import GANG

ADDRESS = "10.9.0.1"
UNSET = dict.fromkeys(("FAIRGRANT_URL", "FAIRGRANT_TOKEN", "FAIRGRANT_CA_FINGERPRINT"))


@pytest.fixture(scope="module", autouse=True)
def network():
    with private_network() as is_private:
        if not is_private:
            pytest.skip("network namespaces need root, and iproute2")
        ip(f"address add {ADDRESS}/32 dev lo", "address add fd09::1/128 dev lo nodad")
        yield


@pytest.fixture(scope="module")
def cluster(network, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start("--host", ADDRESS)


def printed(cluster, command):
    line = wait_until(lambda: re.search(rf"  fairgrant ({command} .*)\n", cluster.server.output()))
    return shlex.split(line[1])


def test_the_printed_lines_join_and_log_in_and_tasks_reach_the_server(cluster, tmp_path):
    assert cluster.url.startswith("https://")
    (cluster.work / "agent.token").write_text(cluster.agent_token)
    join = printed(cluster, "agent")
    cluster.agents["a"] = cluster.spawn("a", *join, "--name=a", "--cpu=2", env=cluster.bare_env())
    cluster.wait_for_node("a")
    env = {**UNSET, "XDG_CONFIG_HOME": tmp_path}
    cluster.cli(*printed(cluster, "login"), input=cluster.admin_token, env=env)
    assert cluster.cli("run", "--", "echo", "hi", env=env).stdout == "hi\n"
    assert cluster.fingerprint in cluster.cli("users", "add", "ana", env=env).stderr

    gang = cluster.client.submit([sys.executable, "-c", GANG], count=2, gang=True, cwd="/").wait()
    assert gang.logs(1) == b"3\n", gang.logs(1, stream="stderr")
    with Executor(max_workers=1, client=cluster.client) as pool:
        assert pool.submit(pow, 2, 10).result(60) == 1024

    # Other programs check the name too, and newer ones are strict about the certificate's form.
    strict = ssl.create_default_context(cadata=cluster.api.get(f"{cluster.url}/ca.crt").text)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    with httpx.Client(verify=strict, follow_redirects=True, trust_env=False) as browser:
        browser.get(cluster.client.sign_in_link())
        assert shlex.join(join) in browser.get(f"{cluster.url}/nodes").text


def test_nothing_but_the_pinned_ca_is_trusted(cluster, make_cluster):
    other = make_cluster().start("--host", ADDRESS)
    for url, fingerprint, words in (
        (cluster.url, None, "not trusted.*--ca-fingerprint"),
        (cluster.url.removeprefix("https://"), None, "not trusted"),
        (cluster.url, other.fingerprint, "does not have the fingerprint"),
        (cluster.url, cluster.fingerprint[:-1], "is not a CA's fingerprint"),
        (cluster.url.replace("https", "http"), cluster.fingerprint, "does not use TLS"),
    ):
        with pytest.raises(Refused, match=words):
            Client(url, cluster.admin_token, ca_fingerprint=fingerprint).me()
    agent = other.add_agent("b", "--ca-fingerprint", cluster.fingerprint, wait=False)
    wait_until(lambda: "does not have the fingerprint" in agent.output())
    assert other.items("/nodes") == []


def test_an_old_certificate_is_renewed_with_no_restart(make_cluster, libfaketime, tmp_path):
    clock = tmp_path / "clock"
    clock.write_text("-100d")
    env = {"LD_PRELOAD": libfaketime, "FAKETIME_TIMESTAMP_FILE": clock, "FAKETIME_DONT_FAKE_MONOTONIC": 1}
    cluster = make_cluster().start("--host", ADDRESS, env=env | {"FAKETIME_CACHE_DURATION": 1})
    assert "has expired" in cluster.client.doctor()[0]["message"]
    clock.write_text("+0")
    wait_until(lambda: cluster.client.doctor()[0]["verdict"] == "ok")


def test_a_standby_has_the_same_ca(make_cluster, database):
    cluster = make_cluster(database=database).start("--host", "0.0.0.0")
    standby = cluster.add_standby(wait=False, env={"FAIRGRANT_HOST": "0.0.0.0"})
    urls = f"{cluster.url},{standby.url.replace('http', 'https')}"
    cluster.add_agent("a", url=urls)
    cluster.server.kill()
    with Client(urls, cluster.admin_token, ca_fingerprint=cluster.fingerprint, patience=60) as client:
        assert client.submit(["true"]).wait().state == "succeeded"


@pytest.fixture
def database(postgres):
    """The session's own listens outside this network."""
    own = type(postgres)()
    yield own.create_database()
    own.close()


def test_up_serves_its_own_account_with_no_settings(make_cluster):
    cluster = make_cluster()
    process = cluster.spawn("up", "up", "--host", "0.0.0.0", "--port", 0, env=cluster.bare_env())
    wait_until(lambda: "up at https://" in process.output())
    assert cluster.cli("run", "--", "echo", "hi", env=UNSET).stdout == "hi\n"
    assert process.stop() == 0


class Proxy(socketserver.StreamRequestHandler):
    """It tunnels, and notes each request's head."""

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.server.heads.append(head)
        if head.startswith(b"CONNECT"):
            host, port = head.split()[1].decode().split(":")
            with socket.create_connection((host, int(port))) as server:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=self.copy, args=(server, self.request), daemon=True).start()
                self.copy(self.request, server)

    def copy(self, source, target):
        while data := source.recv(65536):
            target.sendall(data)


def test_a_proxy_carries_only_tls(cluster, make_cluster, monkeypatch):
    plain = make_cluster().start("--host", ADDRESS, "--plain-http")
    assert plain.url.startswith("http://")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.heads, proxy.daemon_threads = [], True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        env = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{proxy.server_address[1]}")
        env["no_proxy"] = "[::1],fd00::/8,::1"
        assert "admin" in plain.cli("users", "me", env=env).stdout
        assert proxy.heads == []
        assert "admin" in cluster.cli("users", "me", env=env).stdout
        assert {head.split()[0] for head in proxy.heads} == {b"CONNECT"}
        assert cluster.admin_token.encode() not in b"".join(proxy.heads)
        proxy.shutdown()

    socks = {"all_proxy": f"socks5://127.0.0.1:{free_port()}"}
    assert "admin" in plain.cli("users", "me", env=socks).stdout
    assert "admin" in cluster.cli("users", "me", env=socks | {"no_proxy": ADDRESS}).stdout
    refused = cluster.cli("users", "me", env=socks, check=False).stderr
    assert ("all_proxy does not name an http://" in refused, "Traceback" in refused) == (True, False)
    monkeypatch.setenv("https_proxy", socks["all_proxy"])
    for entry in ("fd09::1", "[fd09::1]"):
        monkeypatch.setenv("no_proxy", entry)
        with pytest.raises(Unavailable, match="refused"):
            Client(f"https://[fd09::1]:{free_port()}", "token", patience=0).me()
