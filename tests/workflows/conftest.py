import importlib.util

import pytest

from tests.conftest import missing


@pytest.fixture(scope="module")
def live(shared_cluster):
    for name in ("sklearn", "snakemake"):
        if not importlib.util.find_spec(name):
            missing(f"{name} is not installed; `make frameworks` adds it")
    shared_cluster.put_queue("ml")
    shared_cluster.add_agent("a", "--label", "site=lab", cpu=2, gpu=1)
    return shared_cluster
