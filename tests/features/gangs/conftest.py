import importlib.util
import os
import subprocess
import sys

import pytest

from tests.conftest import missing
from tests.features.gangs.networks import private_network
from tests.harness import Cluster


@pytest.fixture(scope="module")
def _pair(tmp_path_factory):
    with private_network(), Cluster(tmp_path_factory.mktemp("pair")) as cluster:
        cluster.start().add_agents("a", "b", cpu=6, gpu=2)
        yield cluster


@pytest.fixture
def pair(_pair):
    """A module's cluster of two agents, `a` and `b`, each with 6 CPUs and 2 GPUs."""
    yield _pair
    _pair.cancel_all()
    assert "Traceback" not in _pair.describe()


@pytest.fixture(scope="session")
def frameworks():
    """This interpreter, if it has PyTorch and XGBoost."""
    if not all(map(importlib.util.find_spec, ("torch", "xgboost"))):
        missing("PyTorch or XGBoost is not installed; `make frameworks` adds them")
    return sys.executable


@pytest.fixture(scope="session")
def large_frameworks():
    """Given a module or `federated`, an interpreter that has it. These take gigabytes, so CI has none."""
    python = os.environ.get("LARGE_FRAMEWORKS_PYTHON", sys.executable)

    def having(name):
        check = f"import importlib.util; assert importlib.util.find_spec({name!r})"
        if name == "federated":
            check = "import xgboost; assert xgboost.build_info()['USE_FEDERATED']"
        if subprocess.run([python, "-c", check], capture_output=True).returncode:
            pytest.skip(f"set LARGE_FRAMEWORKS_PYTHON to an interpreter that has {name}")
        return python

    return having
