"""HTTPS with a private CA, made by the commands in docs/cluster/security.md."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fairgrant import Client, Executor, Refused
from tests.harness import Cluster, wait_until

GANG = """
from fairgrant import gang
with gang.join() as group, group.step() as step:
    print(step.allreduce(group.rank + 1, op="sum"))
"""


def make_certificates(folder):
    page = (Path(__file__).parents[3] / "docs/cluster/security.md").read_text()
    script = re.search(r"```sh\n(openssl .*?)```", page, re.DOTALL)[1]
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("theirs"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, ours):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start("--tls-cert", ours / "server.crt", "--tls-key", ours / "server.key")
        (cluster.work / "ca.crt").write_bytes(
            b"\xef\xbb\xbf" + (ours / "ca.crt").read_bytes().replace(b"\n", b"\r\n")
        )
        cluster.add_agent("a", "--ca-file", "ca.crt")
        yield cluster


def test_a_login_remembers_the_private_ca(cluster, tmp_path):
    env = {"FAIRGRANT_URL": None, "FAIRGRANT_TOKEN": None, "XDG_CONFIG_HOME": tmp_path}
    cluster.cli("login", cluster.url, "--ca-file", "ca.crt", input=cluster.admin_token, env=env)
    assert "ready" in cluster.cli("nodes", env=env, cwd=tmp_path).stdout


def test_jobs_gangs_and_an_executor_run_over_tls(cluster, ours):
    assert cluster.url.startswith("https://")
    trusting = {"FAIRGRANT_CA_FILE": ours / "ca.crt"}
    assert cluster.cli("run", "--", "seq", "9000", env=trusting).stdout.endswith("8999\n9000\n")
    checks = json.loads(cluster.cli("doctor", "--json", env=trusting).stdout)["items"]
    assert ("tls", "ok") in [(each["name"], each["verdict"]) for each in checks]

    with Client(cluster.url, cluster.admin_token, ca_file=ours / "ca.crt") as client:
        gang = client.submit([sys.executable, "-c", GANG], count=2, gang=True, cwd="/").wait()
        assert gang.logs(1) == b"3\n", gang.logs(1, stream="stderr")
        with Executor(max_workers=1, client=client) as pool:
            assert pool.submit(pow, 2, 10).result(60) == 1024


def test_a_client_trusts_only_its_ca_and_only_the_names_in_the_certificate(cluster, ours, theirs):
    for url, ca_file, words in (
        (cluster.url, None, "not trusted.*FAIRGRANT_CA_FILE"),
        (cluster.url, theirs / "ca.crt", "not trusted"),
        (cluster.url.replace("127.0.0.1", "localhost"), ours / "ca.crt", "another name"),
        (cluster.url, ours / "absent.crt", "cannot read the CA file"),
        (cluster.url, ours / "ca.key", "holds no certificate"),
    ):
        with pytest.raises(Refused, match=words):
            Client(url, cluster.admin_token, ca_file=ca_file).me()
    (found,) = Client(cluster.url.replace("https", "http"), "fg_none").doctor()
    assert (found["verdict"], "https://" in found["message"]) == ("failed", True)


def test_an_agent_with_another_ca_says_so_and_never_joins(cluster, theirs):
    agent = cluster.add_agent("b", env={"FAIRGRANT_CA_FILE": theirs / "ca.crt"}, wait=False)
    wait_until(lambda: "certificate is not trusted" in agent.output())
    assert [node["name"] for node in cluster.items("/nodes", all=True)] == ["a"]


def test_a_server_does_not_start_with_another_certificates_key(cluster, ours, theirs, tmp_path):
    tls = ["--tls-cert", ours / "server.crt", "--tls-key", theirs / "server.key"]
    refused = cluster.cli("server", "--data", tmp_path, "--port", 0, *tls, check=False)
    assert (refused.returncode, "the key that it was made for" in refused.stderr) == (1, True)
