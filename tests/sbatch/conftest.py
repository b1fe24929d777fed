import pytest
from click.testing import CliRunner

from fairgrant.cli import main
from tests.harness import Cluster


@pytest.fixture(scope="package")
def _site(tmp_path_factory):
    """Shaped like the harness's Slurm."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start()
        for queue in ("short", "gpu"):
            cluster.put_queue(queue)
        labels = ["--label", "gpu.model=a100-sxm4-80gb", "--resource", "lscratch=100"]
        cluster.add_agent("a", *labels, cpu=16, memory="64G", gpu=4)
        yield cluster


@pytest.fixture
def site(_site, tmp_path, monkeypatch):
    _site.work = tmp_path
    monkeypatch.chdir(tmp_path)
    yield _site
    _site.cancel_all()


@pytest.fixture
def fairgrant(site):
    """Runs a command in this process."""

    def invoke(*arguments, code=0, env=None):
        env = {"FAIRGRANT_URL": site.url, "FAIRGRANT_TOKEN": site.admin_token, **(env or {})}
        result = CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke
