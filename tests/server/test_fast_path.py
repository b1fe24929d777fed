"""The short way to the busiest routes answers as FastAPI's own does."""

import inspect
import json

import pytest

from fairgrant.server.parts import Use
from fairgrant.server.routes.fast_path import SHORTCUTS

# A query that is only a separator is not taken the short way, and changes nothing else.
THE_LONG_WAY = "?&"
STAGES = [
    {"name": "first", "command": ["work", "é{item}"], "items": ["a"], "speculate": True, "time_limit": 60},
    {"name": "then", "command": ["work"], "after": ["first"], "count": 2, "gang": True, "env": {"K": "v"}},
]


@pytest.fixture
def api(shared_cluster):
    return shared_cluster.api


def both(api, method, path, **options):
    short, long = (api.request(method, path + way, **options) for way in ("", THE_LONG_WAY))
    assert (short.status_code, short.headers["content-type"]) == (
        long.status_code,
        long.headers["content-type"],
    )
    return short, long


def test_a_job_reads_the_same(api):
    made, repeated = both(api, "POST", "/jobs", json={"stages": STAGES}, headers={"Idempotency-Key": "same"})
    assert made.status_code == 201
    short, long = both(api, "GET", f"/jobs/{made.json()['id']}")
    # So that 1 and 1.0 differ.
    first, *others = (each.json(parse_int=str) for each in (made, repeated, short, long))
    assert others == [first] * 3


@pytest.mark.parametrize(
    "body",
    [
        "",
        "{",
        "[]",
        '{"command": []}',
        '{"command": ["\\ud800"]}',
        json.dumps({"command": ["a"], "queue": "no"}),
    ],
)
def test_a_bad_job_is_refused_in_the_same_words(api, body):
    short, long = both(api, "POST", "/jobs", content=body)
    assert (short.status_code, short.text) == (422, long.text)


@pytest.mark.parametrize("query", ["wait=61", "wait=1.2.3", "wait=.", "other=1"])
def test_a_bad_wait_is_refused(api, query):
    assert api.get(f"/jobs/1?{query}").status_code == 422


def test_a_shortcut_gives_its_route_every_argument_and_skips_no_dependency():
    examples = {"submit_job": ("", b'{"command": ["a"]}'), "sync_node": ("a", b""), "get_job": ("1", b"")}
    for each in SHORTCUTS:
        given = each.read({"headers": [], "query_string": b""}, *examples[each.route.name])
        dependant = each.route.dependant
        parts = [it.name for it in dependant.dependencies if it.call.__module__ == Use.__module__]
        assert list(inspect.signature(each.route.endpoint).parameters) == [*parts, "caller", *given]
        assert all(it.name for it in dependant.dependencies)
