"""Fixtures for tests that share one server, and each leave it as they found it."""

import pytest

from fairgrant import Client
from tests.harness import Cluster


@pytest.fixture(scope="module")
def _one_for_the_module(tmp_path_factory, shared_database_url):
    with Cluster(tmp_path_factory.mktemp("cluster"), database=shared_database_url) as cluster:
        cluster.start().add_agent("a", cpu=4)
        yield cluster


@pytest.fixture
def cluster(_one_for_the_module):
    """A server on each database, with one agent. Each test leaves it with no jobs, users or settings."""
    cluster = _one_for_the_module
    yield cluster
    cluster.cancel_all()
    cluster.client.set_settings(
        **{
            name: dict.fromkeys(value) if isinstance(value, dict) else None
            for name, value in cluster.client.settings().items()
        }
    )
    for job in cluster.client.jobs():
        job.remove()
    for user in cluster.client.users():
        if user["name"] not in ("admin", "agent"):
            cluster.client.remove_user(user["name"])
    assert "Traceback" not in cluster.server.output()


@pytest.fixture
def ana(cluster):
    with Client(cluster.url, cluster.add_user("ana")) as client:
        yield client
