"""The commands that list, describe and manage."""

import csv
import json
import re

import click
import pytest

from tests.harness import free_port, wait_until

HOSTILE = "[bold red]x[/] \x1b]0;title\x07 :smile:"


def items(result):
    return json.loads(result.stdout)["items"]


def test_show_groups_failures_and_prints_the_end_of_a_log(live, fairgrant):
    script = r"seq 50 >&2; printf 'bad \033]0;t\007 %s\n' $0 >&2; exit $(($0 < 3 ? 7 : $0 == 3 ? 8 : 0))"
    job = live.submit(["sh", "-c", script, "{index}"], count=5, resources={"memory": "1G"})
    live.wait(job)
    text = fairgrant("show", job).stdout
    assert text.index("3 tasks failed: exit code 7") < text.index("1 task failed: exit code 8")
    assert "| 50\n  | bad \\x1b]0;t\\x07 3\n" in text
    assert "| 40\n" not in text
    assert re.search(r"Requested +1 cpu, 1 GiB memory a task\n +Used +[\d.]+ cpu", text)
    assert json.loads(fairgrant("show", job, "--json").stdout) == live.job(job)


def test_show_works_without_the_right_to_read_logs(live, fairgrant):
    job = live.submit(["sh", "-c", "printenv KEY >&2; false"], env={"KEY": "secret"})
    live.wait(job)
    text = fairgrant("show", job, token=live.add_user("onlooker")).stdout
    assert "1 task failed" in text
    assert "secret" not in text


def test_show_gives_running_tasks_progress_and_why_others_wait(live, fairgrant):
    job = live.submit(live.gate().command("echo 0.42 > $FAIRGRANT_PROGRESS"), count=2, max_running=1)
    wait_until(lambda: "42%" in fairgrant("show", job).stdout)
    [reason] = json.loads(fairgrant("why", job, "--json").stdout)["reasons"]
    assert reason["message"] in fairgrant("show", job).stdout
    assert fairgrant("why", job).stdout == reason["message"] + "\n"
    assert [grant["job"] for grant in items(fairgrant("grants", "--json"))] == [job]
    assert re.search(rf"\d +{job} +main +default +[ab] +held +1 cpu", fairgrant("grants").stdout)
    assert re.search(rf"\d +{job} +main +default +first +1 +1 cpu", fairgrant("requests").stdout)
    assert re.search(r"running .* 42%", fairgrant("attempts", job).stdout)


def test_hold_release_cancel_and_retry_change_the_job(live, fairgrant):
    job = live.submit(["true"], resources={"cpu": 99})
    fairgrant("hold", job)
    assert live.job(job)["held"]
    fairgrant("release", job)
    assert not live.job(job)["held"]
    assert "999999" in fairgrant("cancel", 999999, job, code=1).stderr
    assert live.wait(job)["state"] == "cancelled"
    assert "1 task again" in fairgrant("retry", job).stderr
    assert live.job(job)["state"] == "waiting"


def test_jobs_can_be_filtered(live, fairgrant):
    token = live.add_user("ana")
    hers = int(fairgrant("submit", "--hold", "--name", "needle", "true", token=token).stdout)
    live.wait(live.submit(["true"]))
    for options in (["--mine"], ["--owner", "ana"], ["--search", "needle"], ["--state", "WAITING"]):
        assert [job["id"] for job in items(fairgrant("jobs", "--json", *options, token=token))] == [hers]
    assert len(fairgrant("jobs", "--limit", 1).stdout.splitlines()) == 2


def test_a_pipe_gets_long_and_hostile_names_whole_and_inert(live, fairgrant):
    live.submit(["true"], name=HOSTILE + "y" * 150)
    _, row = fairgrant("jobs", "--limit", 1).stdout.splitlines()
    assert r"[bold red]x[/] \x1b]0;title\x07 :smile:" + "y" * 150 in row


def test_a_terminal_gets_a_table_that_fits_and_obeys_nothing(live, terminal):
    job = live.submit(["true"], name=HOSTILE + "y" * 150)
    for command in (["jobs", "--limit", 1], ["show", job]):
        text = click.unstyle(terminal(*command).read())
        assert "[bold red]x[/]" in text
        assert "\x1b" not in text
    assert max(map(len, click.unstyle(terminal("jobs").read()).splitlines())) <= 80


def test_nodes_can_be_drained_resumed_and_removed(live, fairgrant):
    agent = live.add_agent("c", "--label", "rack=7", "--resource", "licence=3")
    assert re.search(r"c +ready +0/2 +0/8 GiB .* licence 0/3 .*rack=7", fairgrant("nodes").stdout)
    fairgrant("nodes", "drain", "c")
    live.wait_for_node("c", "drained")
    fairgrant("nodes", "resume", "c")
    live.wait_for_node("c", "ready")
    agent.stop()
    live.wait_for_node("c", "offline")
    assert "offline" in fairgrant("nodes", "--all").stdout
    fairgrant("nodes", "remove", "c")
    assert [node["name"] for node in items(fairgrant("nodes", "--all", "--json"))] == ["a", "b"]


def test_nodes_shows_a_quarantine_with_its_evidence(live, fairgrant):
    token = live.add_user("unlucky")
    command = ["sh", "-c", "test $FAIRGRANT_NODE != b && sleep 0.05"]
    for _ in range(2):
        live.wait(live.submit(command, count=40, retries=2, api=live.api_for(token)))
    [quarantine] = live.get("/nodes/b")["quarantines"]
    text = fairgrant("nodes").stdout
    assert "b is quarantined for unlucky" in text
    assert quarantine["evidence"][0] in text
    fairgrant("nodes", "resume", "b")
    assert "quarantined" not in fairgrant("nodes").stdout


def test_users_and_their_tokens_can_be_managed(fairgrant):
    first = fairgrant("users", "add", "bo", "--group", "x,y").stdout.strip()
    assert re.search(r"bo +user +x,y", fairgrant("users", "me", token=first).stdout)
    fairgrant("users", code=1, token=first)
    fairgrant("users", "set", "bo", "--role", "admin", "--group", "")
    assert re.search(r"bo +admin +-", fairgrant("users", token=first).stdout)
    second = json.loads(fairgrant("tokens", "--user", "bo", "add", "--json").stdout)
    assert len(items(fairgrant("tokens", "--json", token=second["token"]))) == 2
    assert "put --json after me" in fairgrant("users", "--json", "me", code=2).stderr
    fairgrant("tokens", "remove", second["id"], token=first)
    assert "token" in fairgrant("jobs", code=1, token=second["token"]).stderr
    fairgrant("users", "remove", "bo")
    fairgrant("jobs", code=1, token=first)


def test_the_report_agrees_in_all_its_forms(live, fairgrant):
    live.wait(live.submit(["sleep", "0.1"], count=3, api=live.api_for(live.add_user("cy"))))
    period = ["--since", "1h", "--by", "user"]
    [row] = [row for row in items(fairgrant("report", *period, "--json")) if row["user"] == "cy"]
    lines = fairgrant("report", *period, "--csv").stdout.splitlines()
    [line] = [line for line in csv.DictReader(lines) if line["user"] == "cy"]
    assert (row["jobs"], row["attempts"], line["attempts"]) == (1, 3, "3")
    assert float(line["cpu_hours_granted"]) == row["granted_hours"]["cpu"] > 0
    assert re.search(r"cy +1 +3 ", fairgrant("report", *period).stdout)
    assert items(fairgrant("report", "--since", "2020-01-01", "--until", "2 days ago", "--json")) == []


@pytest.mark.parametrize("moment", ["30", "01/02/2026", "soon"])
def test_an_ambiguous_time_is_refused(fairgrant, moment):
    assert "write it like 7d" in fairgrant("report", "--since", moment, code=2).stderr


def test_an_empty_listing_is_still_json(fairgrant):
    assert items(fairgrant("preemptions", "--json")) == []
    assert fairgrant("preemptions").stdout == ""


def test_an_unreachable_server_gives_one_message(shared_cluster):
    url = f"http://127.0.0.1:{free_port()}"
    done = shared_cluster.cli("jobs", "--url", url, check=False)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert url in line
    assert "fairgrant up" in line
