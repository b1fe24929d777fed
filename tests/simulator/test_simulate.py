"""What a simulation reports, and that it is the real scheduler's doing."""

import json
import subprocess
import sys

import pytest

from fairgrant import simulate

TEAMS = "submit,runtime,cpu,queue,user\n" + "".join(
    f"0,100,1,{queue},{queue}-user\n" for queue in ("bio", "ml") for _ in range(12)
)


def run(*arguments, **options):
    command = [sys.executable, "-m", "fairgrant", "simulate", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("backfill", "mean_wait", "max_wait", "slowdown"),
    [("none", 353_776, 946_685, 6815), ("easy", 6835, 262_194, 92.7)],
)
def test_the_kth_log_gives_the_published_figures(shared_data, backfill, mean_wait, max_wait, slowdown):
    done = run(
        shared_data / "traces/KTH-SP2-1996-2.swf.gz", "--policy", "fifo", "--backfill", backfill, "--json"
    )
    result = json.loads(done.stdout)
    assert (result["jobs"], result["dropped"]) == (28_481, 8)
    found = result["mean_wait"], result["max_wait"], result["mean_bounded_slowdown"]
    assert found == pytest.approx((mean_wait, max_wait, slowdown), rel=0.001)


@pytest.mark.timeout(400)
def test_shortest_halves_the_slowdown_on_the_kth_log_and_starves_nobody(shared_data):
    result = simulate(shared_data / "traces/KTH-SP2-1996-2.swf.gz", policy="fifo", backfill="shortest")
    assert result["mean_bounded_slowdown"] <= 55
    assert result["max_wait"] <= 1.25 * 262_194


def test_weights_from_a_queue_file_show_in_each_queues_figures(log):
    result = simulate(
        log(TEAMS), nodes=[{"cpu": 4}], configuration={"queues": {"bio": {"weight": 3}, "ml": {}}}
    )
    bio, ml = result["queues"]["root.bio"], result["queues"]["root.ml"]
    assert (bio["mean_wait"], bio["share"], bio["makespan"]) == (150, 0.75, 400)
    assert (ml["mean_wait"], ml["max_wait"], ml["median_wait"]) == (350, 500, 400)
    assert (result["utilisation"], bio["utilisation"], result["mean_bounded_slowdown"]) == (1, 0.5, 3.5)
    assert result["fairness"] == pytest.approx((1 / 2.5 + 1 / 4.5) ** 2 / 2 / (1 / 2.5**2 + 1 / 4.5**2))
    assert {moment["utilisation"] for moment in result["timeline"]} == {1}


def test_without_a_queue_file_the_logs_queues_share_evenly(log):
    queues = simulate(log(TEAMS), nodes=[{"cpu": 4}])["queues"]
    assert [figures["mean_wait"] for figures in queues.values()] == [250, 250]


def test_the_queue_files_rules_place_jobs_and_its_limits_hold_them(log):
    configuration = {
        "queues": {"bio": {"max_running_jobs": 0}},
        "placement": [{"rule": "specified"}, {"rule": "user", "create": True}],
    }
    result = simulate(log(TEAMS), nodes=[{"cpu": 4}], configuration=configuration)
    assert (result["unfinished"], result["queues"]["root.ml-user"]["jobs"]) == (12, 12)


def test_a_job_wider_than_a_node_runs_as_a_gang_and_gpus_count(log):
    path = log("submit,runtime,cpu,gpu,memory\n0,10,8,2,1G\n0,10,1,1,1G\n0,10,1,3,1G\n")
    result = simulate(path, nodes=[{"cpu": 5, "gpu": 1}] * 2)
    assert (result["makespan"], result["dropped"], result["utilisation_by_resource"]["gpu"]) == (20, 1, 0.75)
    assert result["notes"][-1] == "The nodes state no memory, so jobs' need of it is ignored."


def test_the_scheduler_cannot_tell_run_times_that_have_not_ended(log):
    def waits(first, second):
        jobs = f"0,10,1,10,x\n1,{first},1,100,a\n2,{second},1,100,b\n"
        result = simulate(log(f"submit,runtime,cpu,limit,user\n{jobs}"), policy="fifo", backfill="shortest")
        return result["mean_wait"] * 3

    assert waits(90, 5) == 9 + 98
    assert waits(5, 90) == 9 + 13


def test_the_command_prints_a_table_and_writes_a_page_in_which_names_stay_text(log, tmp_path, chromium):
    from playwright.sync_api import sync_playwright

    queues = log("[queues.bio]\nweight = 3\n[queues.ml]\n", "queues.toml")
    done = run(
        log(TEAMS, "<i>x.csv"), "--nodes", "2:cpu=2", "--queues", queues, "--html", tmp_path / "page.html"
    )
    assert "24 jobs over 10m, on 2 nodes with 4 cpu" in done.stdout
    assert [line.split()[:3] for line in done.stdout.splitlines() if line.startswith(("bio", "ml"))] == [
        ["bio", "12", "2m30s"],
        ["ml", "12", "5m50s"],
    ]
    with sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        assert (page.inner_text("h1"), page.locator("svg").count(), len(asked)) == ("<i>x.csv", 2, 1)
        assert "5m50s" in page.inner_text("tbody")


def test_the_command_reads_standard_input():
    assert json.loads(run("-", "--cpu", 24, "--json", input=TEAMS).stdout)["makespan"] == 100


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--policy", "lottery"], "choose from drf, fair, fifo"),
        (["--backfill", "always"], "shortest"),
        (["--nodes", "3"], "each needs some cpu"),
        (["--nodes", "cpu=4"], "like 4:cpu=8"),
        (["--cpu", "4", "--memory", "64"], "give a unit"),
        (["--queues", "absent.toml"], "absent.toml"),
    ],
)
def test_a_bad_option_is_named(log, options, words):
    done = run(log(TEAMS), *options)
    assert (done.returncode != 0, done.stdout, "Traceback" in done.stderr) == (True, "", False)
    assert words in done.stderr
