"""Running the programs in examples/gangs, and judging what they learnt."""

import pytest

from tests.features.gangs.programs import EXAMPLES, results


def example(cluster, launcher, name, count, **fields):
    """What each rank printed last."""
    job = cluster.submit([*launcher, EXAMPLES / name], gang=True, count=count, **fields)
    found = results(cluster, job, timeout=360)
    assert len({attempt["node"] for attempt in cluster.attempts(job)}) == 2
    return job, found


def assert_weights_were_learnt_together(found, size):
    """Each rank's data shows only one of the weights."""
    assert [(each["rank"], each["size"]) for each in found] == [(rank, size) for rank in range(size)]
    (weights,) = {tuple(each["weights"]) for each in found}
    assert weights[:size] == pytest.approx((1, 2, 3, 4)[:size], abs=0.01)


def assert_one_model_was_learnt_together(found):
    """Each rank's data shows only one stretch of the line."""
    size = len(found)
    assert [(each["rank"], each["size"]) for each in found] == [(rank, size) for rank in range(size)]
    assert len({each["model"] for each in found}) == 1
    assert found[0]["ends"] == pytest.approx([0.5, size - 0.5], abs=0.25)
