"""Real servers, agents and databases for tests and benchmarks. The fixtures are in tests/conftest.py."""

from tests.harness.cluster import Cluster
from tests.harness.link import Link
from tests.harness.postgres import Postgres
from tests.harness.processes import Process, free_port, is_alive, wait_until

__all__ = ["Cluster", "Link", "Postgres", "Process", "free_port", "is_alive", "wait_until"]
