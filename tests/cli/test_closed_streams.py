"""Commands, servers and agents that are started with a standard stream closed."""

import os
import subprocess

import pytest

from tests.harness import Cluster


def closing(redirections):
    return ["sh", "-c", f'exec "$@" {redirections}', "sh"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start(wrapper=closing("<&- >&- 2>&-")).add_agent("a", wrapper=closing("<&- >&- 2>&-"))
        yield cluster


def cli(site, redirections, *arguments):
    command = [*closing(redirections), *site.program, *arguments]
    done = subprocess.run(command, env=site.env(), cwd=site.work, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout, done.stderr


def test_no_file_or_socket_of_a_server_or_an_agent_takes_a_streams_number(site):
    for process in (site.server, site.agents["a"]):
        assert [os.readlink(f"/proc/{process.pid}/fd/{number}") for number in range(3)] == [os.devnull] * 3


@pytest.mark.parametrize(
    ("closed", "stdout", "stderr"), [("2>&-", "hi\n", ""), (">&-", "", "e\n"), ("<&- >&- 2>&-", "", "")]
)
def test_run_passes_on_the_streams_that_are_open(site, closed, stdout, stderr):
    status, out, err = cli(site, closed, "run", "--", "sh", "-c", "echo hi; echo e >&2; exit 7")
    assert (status, out) == (7, stdout)
    assert err.startswith(stderr)


def test_a_closed_input_reads_as_an_empty_one(site):
    status, _, message = cli(site, "<&-", "submit", "--each-line", "-", "--", "echo", "{item}")
    assert (status, message.startswith("Error: standard input: there are no lines")) == (1, True)
    assert cli(site, "<&-", "cancel", "--mine") == (0, "", "No job to cancel.\n")
