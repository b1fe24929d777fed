"""A node that cannot see the submitter's folders, since it has a mount namespace of its own."""

import itertools
import json
import os
import subprocess

import pytest
from sqlalchemy import select

from fairgrant.store.tables import grants
from tests.conftest import missing
from tests.features.shipping.folders import digest, write
from tests.harness import Cluster
from tests.harness.sql import connect

_UNSHARE = ["unshare", "--mount", "--propagation", "private", *(["--map-root-user"] if os.geteuid() else [])]


class Apart(Cluster):
    """Everything under `work` is hidden from its agents, and so is the server's data."""

    def add_node(self, name, *arguments, **options):
        if subprocess.run([*_UNSHARE, "true"], check=False, capture_output=True).returncode:
            missing("hiding a folder from an agent needs a private mount namespace")
        (workspaces := self.folder / f"workspaces-{name}").mkdir(exist_ok=True)
        script = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && cd / && exec "$@"'
        wrapper = [*_UNSHARE, "sh", "-c", script, "sh", self.work, self.data]
        return self.add_agent(name, "--workspaces", workspaces, *arguments, wrapper=wrapper, **options)

    def workspaces(self):
        return list(self.folder.glob("workspaces-*/*"))

    def stored(self):
        """The hashes of the contents that the server holds."""
        return sorted(path.name for path in self.data.glob("shipped/*/*/files/*"))

    def identity(self, node):
        return json.loads((self.folder / f"state-{node}/identity.json").read_text())["agent"]

    def mark(self, node):
        return f"fairgrant-{digest(self.identity(node))[:12]}-"

    def turn_of(self, job):
        with connect(f"sqlite:///{self.data}/fairgrant.db") as sql:
            return sql.scalar(select(grants.c.turn).where(grants.c.job_id == job.id))

    def ship(self, folder, script, *arguments, **fields):
        return self.client.submit(["sh", "-c", script, *arguments], cwd=folder, ship=True, **fields)


@pytest.fixture(scope="package")
def _apart(tmp_path_factory):
    with Apart(tmp_path_factory.mktemp("apart")) as cluster:
        cluster.start().add_node("a", cpu=3)
        cluster.add_node("b", cpu=1)
        yield cluster


@pytest.fixture
def apart(_apart):
    yield _apart
    _apart.cancel_all()


_numbers = itertools.count()


@pytest.fixture
def project(apart):
    """`project({"a.txt": "text"})` makes a folder that the nodes cannot see."""
    return lambda files=(): write(apart.work / f"project-{next(_numbers)}", dict(files))


@pytest.fixture
def own(tmp_path):
    """A cluster for one test, not yet started."""
    with Apart(tmp_path / "own") as cluster:
        yield cluster
