"""`fairgrant queues`, against a real server."""

import json

import pytest
from click.testing import CliRunner

from fairgrant import Client
from fairgrant.cli import main
from tests.harness import wait_until

TEAMS = """<allocations>
  <queue name="root">
    <aclSubmitApps> </aclSubmitApps>
    <aclAdministerApps> </aclAdministerApps>
    <queue name="bio">
      <weight>2.0</weight>
      <minResources>1024 mb, 2 vcores</minResources>
      <maxResources>50%</maxResources>
      <maxAMShare>0.5</maxAMShare>
      <aclSubmitApps>ana lab</aclSubmitApps>
    </queue>
    <queue name="people" type="parent"><aclSubmitApps>*</aclSubmitApps></queue>
  </queue>
  <queuePlacementPolicy>
    <rule name="specified" create="false"/>
    <rule name="nestedUserQueue"><rule name="default" queue="people"/></rule>
  </queuePlacementPolicy>
</allocations>"""


def invoke(*arguments, env=None, status=0):
    result = CliRunner().invoke(main, ["queues", *map(str, arguments)], env=env, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def server(shared_cluster):
    shared_cluster.cancel_all()
    shared_cluster.client.apply_configuration({})
    return shared_cluster


@pytest.fixture
def queues(server):
    env = {"FAIRGRANT_URL": server.url, "FAIRGRANT_TOKEN": server.admin_token}
    return lambda *arguments, status=0: invoke(*arguments, env=env, status=status)


def test_an_import_does_not_undo_a_change_made_while_it_ran(server, queues, write, monkeypatch):
    read = Client.configuration

    def overtaken(client):
        found = read(client)
        server.put_queue("new", weight=3)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(Client, "configuration", overtaken)
        assert "nothing was replaced" in queues("import", write(TEAMS), status=1).stderr
    queues("import", write(TEAMS))
    assert (server.get("/queues/new")["weight"], server.get("/queues/bio")["weight"]) == (3, 2)


def test_an_import_can_be_read_without_a_server(write):
    printed = json.loads(invoke("import", write(TEAMS), "--dry-run", "--json").stdout)
    bio = next(queue for queue in printed["items"] if queue["path"] == "root.bio")
    assert bio["min"] == {"cpu": 2, "memory": 2**30}
    assert bio["max"] == {"cpu": "50%", "memory": "50%"}
    assert bio["max_running_jobs"] is None
    assert any("maxAMShare" in warning for warning in printed["warnings"])
    result = invoke("import", write(TEAMS), "--toml")
    assert '[queues."root.bio"]' in result.stdout
    assert "Warning: root.bio: <maxAMShare>" in result.stderr


def test_a_files_text_is_not_obeyed_by_the_terminal(write):
    result = invoke("apply", write('"\\u001b[2J" = 1', "a\x1b.toml"), status=1)
    assert "unknown field" in result.stderr
    assert "\x1b" not in result.stderr


def test_set_keeps_what_it_does_not_name(queues, server):
    queues("set", "bio", "--weight", 2, "--min", "gpu=4", "--max", "cpu=50%,gpu=8", "--preempt-after", "5m")
    result = queues("set", "bio", "--max", "memory=4G", "--unset", "max.gpu", "--unset", "preempt-after")
    assert "max: cpu=50%,gpu=8 -> cpu=50%,memory=4GiB" in result.stdout
    bio = server.get("/queues/bio")
    assert (bio["weight"], bio["min"], bio["preempt_after"]) == (2, {"gpu": 4}, None)
    assert bio["max"] == {"cpu": "50%", "memory": 2**32}


def test_set_reaches_every_setting_and_export_reads_back_to_no_changes(queues, server, write):
    options = (
        "--weight 0.5 --policy FAIR --fair-resource gpu --min cpu=1 --max memory=1.5G --max-task cpu=4 "
        "--child-max cpu=10% --max-running-jobs 0 --max-running-jobs-per-user 2 --preempt-after 90s "
        "--preempt-threshold 0 --protected --half-life 7d --backfill none --submitters ana,@lab "
        "--admins bo --parent"
    )
    queues("set", "bio.align", *options.split())
    queues("set", "closed", "--submitters", "")
    exported = server.client.configuration()
    assert len(exported["queues"]["root.bio.align"]) == options.count("--")
    assert exported["queues"]["root.closed"] == {"submitters": []}
    path = write(queues("export").stdout, "queues.toml")
    assert queues("apply", path).output == "No changes.\n"
    server.client.apply_configuration({})
    queues("apply", path)
    assert server.client.configuration() == exported


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--min cpu=9", "queue root.a: min: the minimum of 9 cpu is above the maximum of 2"),
        ("--max memory=4096", "give a unit"),
        ("--policy moon", "moon"),
        ("--unset wieght", "not a setting"),
        ("--unset max.gpu", "names no gpu"),
    ],
)
def test_a_refused_set_changes_nothing(queues, server, options, cause):
    queues("set", "a", "--max", "cpu=2")
    before = server.client.configuration()
    assert cause in queues("set", "a", "--weight", 5, *options.split(), status=1).stderr
    assert server.client.configuration() == before


def test_a_dry_run_shows_the_difference_and_changes_nothing(queues, server, write):
    queues("set", "old")
    queues("set", "bio", "--weight", 3)
    before = server.client.configuration()
    assert "weight: 3 -> 4" in queues("set", "bio", "--weight", 4, "--dry-run").stdout
    assert "weight: 3 -> 2" in queues("import", write(TEAMS), "--dry-run").stdout
    result = queues("apply", write("[queues.bio]\nweight = 5\n[queues.new]", "q.toml"), "--dry-run")
    assert result.stdout.splitlines() == [
        "~ root.bio",
        "    weight: 3 -> 5",
        "+ root.new",
        "- root.old (removed)",
    ]
    assert "1 queue removed" in result.stderr
    assert server.client.configuration() == before


def test_a_file_that_the_server_refuses_leaves_the_old_settings(queues, server, write):
    queues("set", "old")
    before = server.client.configuration()
    path = write('[queues.fine]\n[queues.a]\npolicy = "fifo"\n[queues.a.b]', "q.toml")
    message = queues("apply", path, status=1).stderr
    assert all(word in message for word in ("q.toml", "root.a", "fifo"))
    assert server.client.configuration() == before


def test_an_import_keeps_other_queues_and_its_rules_govern_jobs(queues, server, write):
    queues("set", "old")
    assert "under default root.people" in queues("import", write(TEAMS)).stdout
    assert server.get("/queues/old")["path"] == "root.old"
    member = server.api_for(server.add_user("cy", groups=["lab"]))
    stranger = server.api_for(server.add_user("d.e"))
    job = {"command": ["true"], "queue": "bio"}
    assert member.post("/jobs", json=job).status_code == 201
    assert stranger.post("/jobs", json=job).status_code == 403
    assert stranger.post("/jobs", json={"command": ["true"]}).json()["queue"] == "root.people.d_dot_e"


def test_remove_refuses_a_queue_with_live_jobs(queues, server):
    queues("set", "busy")
    queues("set", "idle")
    server.submit(["true"], queue="busy")
    queues("remove", "idle")
    assert "root.busy" in queues("remove", "busy", status=1).stderr
    assert [queue["path"] for queue in server.items("/queues")] == ["root", "root.busy", "root.default"]


def test_the_tree_shows_settings_and_demand(queues, server):
    queues("set", "bio", "--weight", 2, "--min", "gpu=4")
    server.submit(["true"], queue="bio", count=3)
    wait_until(lambda: server.get("/queues/bio")["waiting_jobs"], "the job to be counted")
    row = next(line for line in queues().stdout.splitlines() if line.startswith("bio"))
    assert row.split()[:4] == ["bio", "2", "drf", "gpu=4"]
    assert row.split()[-3:] == ["0", "1", "-"]
    assert json.loads(queues("--json").stdout) == {"items": server.items("/queues")}
    assert ["min", "gpu=4"] in [line.split() for line in queues("show", "bio").stdout.splitlines()]


def test_show_names_what_the_queues_above_add(queues, server):
    queues("set", "root", "--preempt-after", "1h", "--preempt-threshold", "0", "--backfill", "none")
    queues("set", "bio", "--preempt-after", "5m", "--protected", "--submitters", "@lab", "--weight", "3")
    queues("set", "bio.x", "--submitters", "ana", "--backfill", "easy")

    shown = dict(line.split(maxsplit=1) for line in queues("show", "bio.x").stdout.splitlines())

    assert (
        shown.items()
        >= {
            "preempt_after": "5m (from root.bio)",
            "preempt_threshold": "0 (from root)",
            "backfill": "easy",
            "protected": "yes (from root.bio)",
            "submitters": "ana; @lab (from root.bio)",
            "weight": "1",
        }.items()
    )
