"""Fixtures for every test. Each xdist worker has its own folders, ports and PostgreSQL."""

import contextlib
import importlib.util
import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.harness import Cluster, Postgres
from tests.harness.slurm import Slurm

DATABASES = ["sqlite", "postgresql"]
# Files start in this order, then the rest, so that no worker is left alone with a long one at the end.
LONGEST = [
    "features/gangs/test_frameworks.py",
    "cluster/test_install.py",
    "server/test_schema.py",
    "faults/test_fault_run.py",
    "dashboard/test_browser.py",
    "features/gangs/test_long_run.py",
    "simulator/test_simulate.py",
    "features/gangs/test_networks.py",
    "dashboard/test_live.py",
    "simulation/test_simulation.py",
    "cluster/test_mass_cancel.py",
    "cluster/crashes/test_server_crash.py",
]

Cluster.forks = os.environ.get("FORKS") != "no"

# A shell's & starts the tests with Ctrl-C ignored, which every process that they interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def missing(reason):
    """CI installs everything, so a skip there would hide a broken installation."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def pytest_collection_modifyitems(items):
    places = {Path(__file__).parent / name: place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(f"processes in {each.folder}", each.describe()) for each in Cluster.open]
    return report


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_developers_own_cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FAIRGRANT_")]:
            patch.delenv(name)
        # Hundreds of processes would each compile the package, and PyTorch, anew.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        for kind in ("DATA", "STATE", "CONFIG"):
            patch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.mktemp("xdg")))
        yield


@pytest.fixture
def make_cluster(tmp_path):
    """`make_cluster(database=..., node_timeout=...)` gives a Cluster whose server is not yet started."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Cluster(tmp_path / f"c{next(numbers)}", **options))


@pytest.fixture
def cluster(make_cluster):
    """A fresh server on SQLite, with no agents."""
    return make_cluster().start()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """A server on SQLite, with no agents, for a whole module."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start()


@pytest.fixture(scope="session")
def postgres():
    if not Postgres.find_binaries():
        missing("PostgreSQL is not installed; on Debian, apt-get install postgresql")
    if not importlib.util.find_spec("psycopg"):
        missing("psycopg is not installed; pip install '.[postgres]'")
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def slurm():
    if not Slurm.is_installed():
        missing("Slurm is not installed; on Debian, apt-get install slurmctld slurmd slurm-client munge")
    with contextlib.closing(Slurm()) as site:
        yield site


def _new_database(request, folder):
    if request.param == "sqlite":
        return f"sqlite:///{folder}/test.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture(params=DATABASES)
def database_url(request, tmp_path):
    """An empty database of each kind in turn."""
    return _new_database(request, tmp_path)


@pytest.fixture(scope="module", params=DATABASES)
def shared_database_url(request, tmp_path_factory):
    """Like `database_url`, for a whole module."""
    return _new_database(request, tmp_path_factory.mktemp("database"))


@pytest.fixture(scope="session")
def shared_data():
    """Other people's files, which are kept beside the checkout and never in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder


@pytest.fixture(scope="session")
def chromium():
    """The path of a browser for Playwright's `executable_path`."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    return path or missing("Chromium is not on the PATH; on Debian, apt-get install chromium")


@pytest.fixture(scope="session")
def libfaketime():
    """The path of a library that, preloaded, shifts a process's wall clock."""
    path = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None)
    return path or missing("libfaketime is not installed; on Debian, apt-get install libfaketime")
