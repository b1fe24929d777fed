"""Whatever is sent, the answer is a result or a problem document, and never a 5xx."""

import http.client
import json
from urllib.parse import quote

import pytest

from fairgrant.api import limits
from fairgrant.api.jobs import JobSpec
from fairgrant.api.queues import Configuration, QueueSettings
from fairgrant.features.users.models import UserSpec
from tests.server.problems import problem

JSON = {"Content-Type": "application/json"}

# As JSON text, since Python's encoder cannot write them all.
ODD_VALUES = [
    *("null", "true", "-1", "0", "0.0000001", "1e308", "1e999", "NaN", str(2**31), str(2**63), "9" * 5000),
    *('""', r'"a\u0000b"', r'"\ud800"', '"\U0001f600"', '"\'; DROP TABLE jobs; --"', f'"{"x" * 10_000}"'),
    *("[]", "[null]", r'["\u0000"]', r'["\udfff"]', f"[{2**62}]", "[" * 150 + "]" * 150),
    *(
        "{}",
        r'{"\u0000": 1}',
        r'{"\ud800": "\ud800"}',
        r'{"k": ["\u0000"]}',
        '{"cpu": 1e30}',
        '{"cpu": "1e400"}',
    ),
]
ODD_TEXTS = [
    "%00",
    "%ED%A0%80",
    "%FF",
    "-1",
    "0",
    str(2**31),
    str(2**63),
    "9" * 5000,
    "1e999",
    "nan",
    "%C2%B2",
]
ODD_TEXTS += ["%25", quote("0001-01-01T00:00:00+23:00"), "9999-12-31T23:59:59-23:00", "..%2F..%2Fadmin.token"]


def assert_no_fault(reply, sent):
    assert reply.status_code < 500, (sent[:200], reply.text[:200])
    if reply.is_error:
        problem(reply, reply.status_code)


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"command": []}, "command", ""),
        ({"command": "echo hello"}, "command", ""),
        ({"retrys": 1}, "retrys", "did you mean 'retries'"),
        ({"resources": {"memory": "lots"}}, "resources.memory", "4G"),
        ({"items": []}, "items", "empty"),
        ({"cwd": "relative"}, "cwd", "absolute"),
        ({"queue": "absent"}, "queue", "absent"),
        ({"after_jobs": [999_999]}, "after_jobs", "999999"),
        ({"count": limits.TASKS_PER_JOB + 1}, "count", str(limits.TASKS_PER_JOB)),
        ({"command": ["echo", "x" * (limits.ARGUMENT_BYTES + 1)]}, "command.1", "128 KiB"),
        ({"command": ["cp", "{output}"], "count": 2, "output": "same"}, "output", "both make"),
    ],
)
def test_a_refused_job_names_its_field_and_leaves_nothing(cluster, fields, field, words):
    before = cluster.get("/jobs", limit=1)
    reply = cluster.api.post("/jobs", json={"command": ["true"], **fields})

    detail = problem(reply, 422)
    assert field in detail
    assert words in detail
    assert [error["field"] for error in reply.json()["errors"]] == [field]
    assert cluster.get("/jobs", limit=1) == before


def test_stages_are_accepted_up_to_their_limit(cluster):
    stages = [
        {"name": f"s{number}", "command": ["true"], "after": [f"s{number - 1}"] if number else []}
        for number in range(limits.STAGES_PER_JOB + 1)
    ]
    assert "1000" in problem(cluster.api.post("/jobs", json={"stages": stages}), 422)
    stages[0]["command"] = ["false"]
    assert cluster.wait(cluster.submit(stages=stages[:-1]))["tasks"]["cancelled"] == 999


def test_a_body_past_the_limit_is_refused_by_its_stated_length_before_it_is_sent(cluster):
    connection = http.client.HTTPConnection("127.0.0.1", cluster.port, timeout=30)
    headers = {
        **JSON,
        "Authorization": f"Bearer {cluster.admin_token}",
        "Content-Length": limits.BODY_BYTES + 1,
    }
    connection.request("POST", "/api/v1/jobs", headers=headers)
    reply = connection.getresponse()
    assert reply.status == 413
    assert "64" in json.load(reply)["detail"]
    connection.close()


def test_a_body_of_unstated_length_is_refused_at_the_limit(cluster):
    chunks = (b" " * limits.MIB for _ in range(limits.BODY_BYTES // limits.MIB + 1))
    problem(cluster.api.post("/jobs", content=chunks, headers=JSON), 413)


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"null", b"\xff\xfe\x00", b"[" * 100_000, b'{"a":' * 100_000], ids=range(7)
)
def test_a_body_that_is_no_json_object_is_refused(cluster, body):
    reply = cluster.api.post("/jobs", content=body, headers=JSON)
    assert reply.status_code in (400, 422)
    problem(reply, reply.status_code)


def test_what_does_not_exist_is_a_problem_document_too(cluster):
    for path in (
        "/jobs/999999",
        "/jobs/999999/logs",
        "/queues/absent",
        "/nodes/absent",
        "/users/absent",
        "/x",
    ):
        problem(cluster.api.get(path), 404)
    problem(cluster.api.post("/jobs/999999/cancel"), 404)
    problem(cluster.api.delete("/jobs"), 405)


def test_bad_and_misspelt_parameters_are_refused(cluster):
    for name, value in (
        ("limit", 1001),
        ("limit", 0),
        ("cursor", "x"),
        ("state", "done"),
        ("stat", "failed"),
    ):
        assert name in problem(cluster.api.get("/jobs", params={name: value}), 422)
    assert "wait" in problem(cluster.api.get("/jobs/1", params={"wait": 61}), 422)


@pytest.mark.parametrize(
    ("method", "path", "schema", "valid"),
    [
        ("POST", "/jobs", JobSpec, {"command": ["true"], "held": True}),
        ("PUT", "/queues/odd", QueueSettings, {}),
        ("PATCH", "/queues/odd", QueueSettings, {}),
        ("PUT", "/configuration", Configuration, {}),
        ("POST", "/users", UserSpec, {"name": "odd"}),
    ],
)
def test_no_value_in_any_field_causes_a_fault(cluster, method, path, schema, valid):
    for field in schema.model_fields:
        for value in ODD_VALUES:
            body = json.dumps({**valid, field: "ODD"}).replace('"ODD"', value)
            assert_no_fault(cluster.api.request(method, path, content=body, headers=JSON), body)
    for listing in ("/jobs", "/queues", "/configuration", "/users", "/requests"):
        cluster.get(listing)


def test_no_text_in_any_path_parameter_or_header_causes_a_fault(cluster):
    job = cluster.wait(cluster.submit(["echo"]))["id"]
    routes = cluster.api.get(f"{cluster.url}/openapi.json").json()["paths"]
    tried = 0
    for path, methods in routes.items():
        parameters = methods.get("get", {}).get("parameters", [])
        valid = {"jobs": job, "queues": "default", "nodes": "a", "users": "admin"}.get(
            [*path.split("/"), "", ""][3]
        )
        names = [each["name"] for each in parameters if each["in"] == "path"]
        for parameter in parameters:
            for text in ODD_TEXTS:
                if parameter["in"] == "path":
                    url = path.format(**dict.fromkeys(names, text))
                else:
                    url = f"{path.format(**dict.fromkeys(names, valid))}?{parameter['name']}={text}"
                assert_no_fault(cluster.api.get(cluster.url + url), url)
                tried += 1
    assert tried > 300

    for header in ("Authorization", "Idempotency-Key", "Content-Type"):
        for value in (b"", b"Bearer \xff\xfe", b"k" * 5000):
            reply = cluster.api.post("/jobs", json={"command": ["true"]}, headers={header: value})
            assert_no_fault(reply, header)


def test_odd_but_valid_text_is_stored_as_it_is(cluster):
    text = "'\"; -- %s :x \\ <b> \u202e \U0001f600 \x1b[31m\n"
    job = cluster.wait(cluster.submit(["printf", "%s", "{item}"], items=[text], name=text))
    assert job["name"] == cluster.attempts(job["id"])[0]["item"] == cluster.logs(job["id"]).decode() == text
