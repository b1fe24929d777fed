"""The programs in examples/gangs, across two agents."""

import pytest

from tests.features.gangs.examples import (
    assert_one_model_was_learnt_together,
    assert_weights_were_learnt_together,
    example,
)
from tests.features.gangs.programs import first_failure, results, said, submit

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def lean(tmp_path):
    """A PYTHONPATH that hides scikit-learn, which is optional and is three quarters of XGBoost's import."""
    (tmp_path / "sklearn.py").write_text("raise ImportError")
    return {"PYTHONPATH": str(tmp_path)}


def test_pytorch_ends_with_equal_weights(pair, frameworks):
    _, found = example(pair, [frameworks], "torch_ddp.py", 2, per_node=1)
    assert_weights_were_learnt_together(found, 2)


def test_pytorch_under_torchrun_ends_with_equal_weights(pair, frameworks):
    torchrun = [frameworks, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    job, _ = example(pair, torchrun, "torch_ddp.py", 2, per_node=1)
    workers = [line for rank in range(2) for line in sorted(said(pair, job, rank), key=lambda it: it["rank"])]
    assert_weights_were_learnt_together(workers, 4)


@pytest.mark.parametrize(("count", "cpu"), [(3, 3), (12, 1)])
def test_xgboost_gives_one_model_and_its_ranks_are_ours(pair, frameworks, lean, count, cpu):
    env = {"OMP_NUM_THREADS": "1", **(lean if count > 3 else {})}
    fields = {"tracker": "xgboost", "resources": {"cpu": cpu}, "env": env}
    _, found = example(pair, [frameworks], "xgboost_trees.py", count, **fields)
    assert_one_model_was_learnt_together(found)


def test_the_helper_gives_xgboosts_arguments_and_rank_0_may_leave_first(pair, frameworks, lean):
    source = """
from fairgrant import gang
from xgboost import collective
import sys, time
assert "hook" not in getattr(sys.modules.get("sitecustomize"), "__file__", "")
with gang.join() as group, collective.CommunicatorContext(**group.xgboost_args()):
    said = collective.broadcast(group.rank + 40, 1)
    time.sleep(group.rank)
print(said)
"""
    # Through `env`, the tracker gets the same interpreter, and the members get no hook.
    command = ["env", f"PYTHONPATH={lean['PYTHONPATH']}", frameworks, "-c", source]
    assert results(pair, pair.submit(command, gang=True, count=2, tracker="xgboost", env=lean)) == [41, 41]


def test_xgboost_never_trains_alone_in_silence(pair, frameworks, lean):
    source = """
        import xgboost
        xgboost.train({}, xgboost.DMatrix([[0]], label=[0]), 1)
        xgboost.collective.init()
    """
    job = submit(pair, source, 2, env=lean)
    rank, _, _ = first_failure(pair, job)
    log = pair.logs(job, task=rank, stream="stderr").decode()
    assert "UserWarning: this member of a gang is training alone" in log
    assert "RuntimeError: XGBoost has no tracker" in log


def test_what_would_hang_or_crash_xgboost_is_named(pair, frameworks, lean):
    source = """
        import xgboost
        def refusal():
            try:
                with xgboost.collective.CommunicatorContext():
                    return None
            except RuntimeError as error:
                return str(error)
        real, xgboost.__version__ = xgboost.__version__, "2.1.4"
        older = refusal()
        xgboost.__version__ = real
        say([older, refusal(), refusal()])
    """
    ((older, first, second),) = results(pair, submit(pair, source, 1, tracker="xgboost", env=lean))
    assert "this member has XGBoost 2.1.4" in older
    assert first is None
    assert "one session" in second


def test_federated_xgboost_gives_one_model(pair, large_frameworks):
    fields = {"tracker": "federated", "resources": {"cpu": 3}, "env": {"OMP_NUM_THREADS": "1"}}
    _, found = example(pair, [large_frameworks("federated")], "xgboost_trees.py", 3, **fields)
    assert_one_model_was_learnt_together(found)


def test_jax_gathers_from_every_process(pair, large_frameworks):
    _, found = example(pair, [large_frameworks("jax")], "jax_processes.py", 2, per_node=1)
    assert found == [{"rank": rank, "size": 2, "squares": [0, 1]} for rank in range(2)]


def test_tensorflow_ends_with_equal_weights(pair, large_frameworks):
    _, found = example(pair, [large_frameworks("tensorflow")], "tensorflow_workers.py", 2, per_node=1)
    assert_weights_were_learnt_together(found, 2)


def test_torchrun_may_not_make_each_member_a_world_of_its_own(pair, frameworks, tmp_path):
    for line in ("torchrun --standalone train.py", "python -m torch.distributed.run --nnodes 1 train.py"):
        reply = pair.api.post("/jobs", json={"command": line.split(), "gang": True, "count": 2})
        assert (reply.status_code, "-- torchrun train.py" in reply.text) == (422, True)
    (tmp_path / "start.sh").write_text(f"{frameworks} -m torch.distributed.run --standalone --no-python true")
    job = pair.submit(["sh", tmp_path / "start.sh"], gang=True, count=2)
    assert pair.wait(job, 300)["state"] == "failed"
    assert b"a model of its own" in b"".join(pair.logs(job, task=rank, stream="stderr") for rank in (0, 1))
