"""The TOML form loses nothing."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairgrant.api.queues import Configuration, QueueSettings
from fairgrant.queuefiles import read_toml, to_toml

# Some names are also settings and resources, which must not confuse the reader.
NAMES = st.sampled_from(["a", "1", "é", "min", "cpu", "weight", "x-y@z"])
PATHS = st.lists(NAMES, max_size=3).map(lambda names: ".".join(["root", *names]))
AMOUNTS = {
    "cpu": st.integers(0, 10**6).map(lambda thousandths: thousandths / 1000),
    "memory": st.integers(0, 2**50) | st.integers(0, 2000).map(lambda size: size * 2**20),
    "site.org/licence": st.integers(0, 9),
}
BOUNDS = st.fixed_dictionaries({}, optional={name: each | st.just("12.5%") for name, each in AMOUNTS.items()})
PRINCIPALS = st.lists(st.sampled_from(["ana", "@bio", "*"]), max_size=2)
OPTIONAL = {
    "weight": st.floats(1e-6, 1e9) | st.just(0),
    "policy": st.sampled_from(["drf", "fair"]),
    "fair_resource": st.just("gpu"),
    "min": st.just({"gpu": 2}),
    "max": BOUNDS,
    "child_max": BOUNDS,
    "max_task": st.fixed_dictionaries({}, optional=AMOUNTS),
    "max_running_jobs": st.integers(0, 9),
    "max_running_jobs_per_user": st.integers(0, 9),
    "preempt_after": st.floats(0, 10**6) | st.integers(0, 10**6),
    "preempt_threshold": st.floats(0, 1),
    "half_life": st.integers(1, 10**7),
    "protected": st.booleans(),
    "parent": st.booleans(),
    "backfill": st.sampled_from(["easy", "none"]),
    "submitters": PRINCIPALS,
    "admins": PRINCIPALS,
}


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(queues=st.dictionaries(PATHS, st.fixed_dictionaries({}, optional=OPTIONAL), max_size=4))
def test_what_is_written_reads_back_the_same(tmp_path_factory, queues):
    assert OPTIONAL.keys() == QueueSettings.model_fields.keys()
    configuration = {
        "queues": {"root": {}} | queues,
        "placement": [{"rule": "user", "create": True, "under": {"rule": "default", "queue": "a"}}],
        "max_running_jobs_by_user": {"*": 2, "a.b": 0},
    }
    path = tmp_path_factory.getbasetemp() / "round-trip.toml"
    path.write_text(to_toml(configuration), encoding="utf-8")
    assert Configuration(**read_toml(path)).model_dump() == Configuration(**configuration).model_dump()


def test_sizes_and_durations_are_written_with_units():
    text = to_toml({"queues": {"a": {"max": {"memory": 2**34}, "preempt_after": 300}}})
    assert 'memory = "16G"' in text
    assert 'preempt_after = "5m"' in text


@pytest.mark.parametrize(
    "text",
    [
        '[queues."root.a.b"]\nmax = {memory = "4G"}',
        '[queues."a.b".max]\nmemory = "4 GiB"',
        '[queues.a.b]\nmax.Memory = "4096mb"',
        "\ufeff\r\n[queues.root.a.b]\r\n\r\nmax = {memory = 4294967296}\r\n",
    ],
)
def test_a_queue_may_be_spelt_in_several_ways(write, text):
    queues = read_toml(write(text, "queues.toml"))["queues"]
    assert {path: own for path, own in queues.items() if own} == {"root.a.b": {"max": {"memory": 2**32}}}


def test_a_duration_like_a_clock_needs_no_quotes(write):
    queues = read_toml(write("[queues.a]\npreempt_after = 01:30:00", "queues.toml"))["queues"]
    assert queues["root.a"] == {"preempt_after": 5400}
