import pytest

from tests.harness import Cluster


@pytest.fixture(scope="module")
def _on_each_database(tmp_path_factory, shared_database_url):
    with Cluster(tmp_path_factory.mktemp("cluster"), database=shared_database_url) as cluster:
        cluster.start().add_agent("a", "--label", "zone=east", "--resource", "licence=2", cpu=4)
        yield cluster


@pytest.fixture
def cluster(_on_each_database):
    """One server and one agent for the module, on each database. Each test leaves them idle."""
    cluster = _on_each_database
    yield cluster
    cluster.cancel_all()
    cluster.api.put("/configuration", json={"queues": {"default": {}}}).raise_for_status()
    for user in cluster.items("/users"):
        if user["name"] not in ("admin", "agent"):
            cluster.api.delete(f"/users/{user['name']}").raise_for_status()
    assert "Traceback" not in cluster.server.output()
