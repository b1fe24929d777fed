"""Submitting, cloning and administering, by forms as people fill them in."""

import re

import pytest

from tests.dashboard.visitor import Visitor, words


def job_of(reply):
    assert re.fullmatch(r"/jobs/\d+", reply.url.path), words(reply)
    return int(reply.url.path.rpartition("/")[2])


def test_the_form_reads_what_people_type(site, admin):
    reply = admin.send_form(
        "jobs/new",
        command=" echo 'two words' \\\r\n {item} $HOME ",
        items="\ufeffa b\r\n\r\nc\r\n",
        memory=" 1.5 gb",
        time_limit="1h 30m",
        require="disk = ssd, zone=b",
        env="A=1=2\r\n\r\nB=",
        retries="1,000",
        held="on",
    )
    (stage,) = site.get(f"/jobs/{job_of(reply)}/spec")["stages"]
    assert stage["command"] == ["echo", "two words", "{item}", "$HOME"]
    assert (stage["items"], stage["env"]) == (["a b", "c"], {"A": "1=2", "B": ""})
    assert (stage["resources"]["memory"], stage["time_limit"], stage["retries"]) == (1.5 * 2**30, 5400, 1000)
    assert stage["require"] == {"disk": "ssd", "zone": "b"}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"command": "echo 'open"}, "a quote is never closed"),
        ({"memory": "lots"}, "is not a size"),
        ({"count": "2.5"}, "not a whole number"),
        ({"count": "2", "items": "a"}, "only one of"),
        ({"queue": "defualt"}, "did you mean root.default"),
        ({"env": "JUST_A_NAME"}, "NAME=VALUE"),
        ({"name": "a\0b"}, "NUL"),
        ({"file": "command = ["}, "not valid TOML"),
        ({"file": '{"comand": ["true"]}'}, "did you mean 'command'"),
        ({"file": "a = " + "[" * 5000}, "not valid TOML"),
    ],
)
def test_a_refused_job_names_the_cause_and_keeps_what_was_typed(admin, fields, complaint):
    typed = fields if "file" in fields else {"command": "true", "cwd": "/typed", **fields}
    reply = admin.send_form("jobs/new", **typed)
    assert reply.status_code == 422
    assert complaint in words(reply)
    assert ("/typed" if "cwd" in typed else typed["file"][:1]) in reply.text


def test_an_oversized_form_is_refused(admin):
    assert "past the limit" in words(admin.send_form("jobs/new", command="true", items="x\n" * 3_000_000))


@pytest.mark.parametrize(
    ("job", "as_file"),
    [
        ({"command": ["echo", "it's", "a\nb"], "count": 3, "speculate": True, "time_limit": 4000.5}, False),
        (
            {"command": ["echo", "{item}"], "items": [" a", "b"], "resources": {"memory": 2**30 + 1, "x": 2}},
            False,
        ),
        ({"command": ["echo", "{item}"], "items": ["two\nlines", ""]}, True),
        ({"command": ["echo", "{k}"], "grid": {"k": ["1", "2"]}, "speculate": {"threshold": 3}}, True),
        (
            {
                "stages": [
                    {"name": "a", "command": ["true"]},
                    {"name": "b", "command": ["true"], "after": ["a"]},
                ]
            },
            True,
        ),
    ],
)
def test_a_clone_is_the_same_job(site, admin, job, as_file):
    original = site.api.post("/jobs", json={**job, "priority": 3}).json()["id"]
    form = admin.form(f"jobs/new?clone={original}")
    assert ("file" in form) == as_file

    clone = job_of(admin.post("jobs/new", data=form))
    assert clone != original
    assert site.get(f"/jobs/{clone}/spec") == site.get(f"/jobs/{original}/spec")
    assert job_of(admin.post("jobs/new", data=form)) == clone, "a double click makes one job"


def test_a_job_too_large_to_edit_is_cloned_unchanged(site, admin):
    items = [f"{number:0100}" for number in range(11_000)]
    original = site.submit(["echo", "{item}"], items=items, resources={"gpu": 1})
    clone = job_of(admin.post(f"jobs/{original}/clone", data=admin.form(f"jobs/new?clone={original}")))
    assert site.get(f"/jobs/{clone}/spec")["stages"][0]["items"] == items


def test_saving_a_queue_changes_only_what_was_edited(site, admin):
    settings = {
        "weight": 0.000125,
        "policy": "fifo",
        "min": {"memory": 2**30 + 1},
        "max": {"cpu": "12.5%", "gpu": 0},
        "max_running_jobs": 0,
        "preempt_after": 90061,
        "preempt_threshold": 0.5,
        "protected": True,
        "half_life": 3600,
        "backfill": "none",
        "submitters": [],
        "admins": ["ana", "@lab"],
    }
    site.put_queue("exact", **settings)
    form = admin.form("queues/exact/edit")
    admin.post("queues/exact/edit", data=form).raise_for_status()
    assert site.get("/configuration")["queues"]["root.exact"] == settings

    del form["protected"], settings["protected"], settings["min"]
    admin.post("queues/exact/edit", data=form | {"min": "", "weight": "2"}).raise_for_status()
    assert site.get("/configuration")["queues"]["root.exact"] == settings | {"weight": 2}


def test_a_queue_is_previewed_created_and_removed(site, admin):
    form = admin.form("queues/new") | {"path": "lab.new", "max": "cpu=1"}
    assert "lab.new 0 → 1" in words(admin.post("queues/new", data=form | {"preview": ""}))
    assert site.api.get("/queues/lab.new").status_code == 404
    assert "above the maximum" in words(admin.post("queues/new", data=form | {"min": "cpu=2"}))

    admin.post("queues/new", data=form).raise_for_status()
    assert site.get("/queues/lab.new")["max"] == {"cpu": 1}
    assert "already exists" in words(admin.post("queues/new", data=form))
    assert "has queues below it" in words(admin.send_form("queues/lab/remove"))
    admin.send_form("queues/lab.new/remove").raise_for_status()
    assert site.api.get("/queues/lab.new").status_code == 404


def test_a_replay_can_be_cancelled_and_refuses_bad_terms(site, admin):
    form = admin.form("queues/default/edit")
    refused = admin.post("queues/default/edit", data=form | {"replay": "start", "nodes": "two"})
    assert "not a whole number" in words(refused)

    started = admin.post("queues/default/edit", data=form | {"replay": "start", "weight": "9"})
    key = re.search(r'name="whatif" value="(\w+)"', started.text)[1]
    assert "Cancelled." in words(
        admin.post("queues/default/edit", data=form | {"replay": "cancel", "whatif": key})
    )
    assert (site.get(f"/whatifs/{key}")["state"], site.get("/queues/default")["weight"]) == ("cancelled", 1)


def test_a_user_is_added_changed_and_removed(site, admin):
    token = re.search(r"fg_\S+?(?=<)", admin.send_form("users", name="ana", groups="bio, lab").text)[0]
    assert site.api_for(token).get("/me").json()["groups"] == ["bio", "lab"]
    assert "already exists" in words(admin.send_form("users", name="ana"))
    ana = Visitor(site.url).sign_in(token)

    admin.edit("users/ana", role="admin", groups="")
    assert ana.get("users").status_code == 200
    admin.send_form("users/ana/remove")
    assert ana.get("users").url.path == "/sign-in"
