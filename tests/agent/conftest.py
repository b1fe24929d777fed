import contextlib
import shutil

import pytest

from tests.agent.scripted import ScriptedServer


@pytest.fixture
def server(tmp_path):
    """A scripted server with no agent yet."""
    with contextlib.closing(ScriptedServer(tmp_path)) as server:
        yield server


@pytest.fixture(scope="module")
def _node(tmp_path_factory):
    with contextlib.closing(ScriptedServer(tmp_path_factory.mktemp("node"))) as server:
        # As nohup and a shell's & would start it.
        ignoring = ["sh", "-c", 'trap "" HUP INT QUIT; exec "$@"', "-"]
        env = {"CUDA_VISIBLE_DEVICES": "4,6", "FAIRGRANT_ADMIN_TOKEN": "secret", "OMP_NUM_THREADS": "64"}
        server.add_agent("--gpu", "2", env=env, wrapper=ignoring)
        yield server


@pytest.fixture
def node(_node):
    """A scripted server whose agent is shared by a module, with an empty working folder."""
    shutil.rmtree(_node.work)
    _node.work.mkdir()
    yield _node
    assert "Traceback" not in _node.agent.output()
