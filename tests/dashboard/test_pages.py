"""What pages say about a cluster, on each database."""

import re

import pytest

from tests.dashboard.visitor import Visitor, words
from tests.harness import Cluster, wait_until


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory, shared_database_url):
    with Cluster(tmp_path_factory.mktemp("cluster"), database=shared_database_url) as cluster:
        yield cluster.start()


def says(visitor, path, pattern):
    return wait_until(lambda: re.search(pattern, visitor.words(path)), f"{path} to say {pattern}")


def test_starvation_and_preemption_are_told_with_cause_and_cost(site, admin):
    gate = site.gate()
    for name in ("hog", "meek"):
        site.put_queue(name)
    site.wait_for_tasks(site.submit(gate.command(), queue="hog", count=6, name="early"), running=6)
    token = site.add_user("latecomer")
    site.submit(gate.command(), queue="meek", count=6, name="late", api=site.api_for(token))

    says(admin, "fairness", r"Fairness index 0.50 now.*Starved now 1 queue meekHolds 0 of 3 CPU")
    assert re.search(r"Needs attention meek is starved.*Why jobs wait.* late #\d+ meek 6 ", admin.words(""))
    assert "Your queue, meek Starved" in Visitor(site.url).sign_in(token).words("")
    site.put_queue("meek", preempt_after=0)
    says(
        admin,
        "fairness",
        r"Fairness index 1.00 now.*hog early #\d+ meek late #\d+ Below its fair share 1 CPU on",
    )
    says(admin, "fairness?by=user", r"latecomer got \d+% of its share")
    assert "Held by latecomer 3 CPU" in admin.words("queues/meek")


def test_quarantined_and_lost_nodes_need_attention(make_cluster):
    cluster = make_cluster(node_timeout="4s").start()
    bad, _ = cluster.add_agents("bad", "good", cpu=4)
    admin = Visitor(cluster.url).sign_in(cluster.admin_token)
    cluster.submit(["sh", "-c", "[ $FAIRGRANT_NODE = good ]"], count=8, retries=5)

    says(admin, "", "1 node quarantined.*Node bad is quarantined for admin")
    assert re.search("Quarantined for admin.*failed here", admin.words("nodes/bad"))
    bad.kill()
    says(admin, "", "1 node lost.*Node bad is lost")
    assert "Forget" in admin.words("nodes")
    assert "bad" not in words(admin.send_form("nodes/bad/remove"))


def test_a_failed_job_groups_its_failures_and_shows_the_end_of_a_long_log(site, admin):
    script = r"seq 100000 >&2; printf '\033[31mred\033[0m\n10%%\r99%%\r\n' >&2; exit $(({index} < 2 ? 3 : 4))"
    stages = [{"name": "work", "command": ["sh", "-c", script], "count": 3}]
    job = site.submit(stages=[*stages, {"name": "tidy", "command": ["true"], "after": ["work"]}])
    site.wait(job)

    page = admin.words(f"jobs/{job}")
    assert re.search(r"2 tasks of work: exit code 3\..*1 task of work: exit code 4\. It was task 2", page)
    assert "99999 100000 red 99% " in page
    assert "only in the download" in page
    assert "after work" in page
    assert len(admin.get(f"jobs/{job}/log?stream=stderr").content) > 500_000
    assert "Task 0 never ran" in admin.words(f"jobs/{job}?stage=tidy")
    assert "No succeeded attempts" in admin.words(f"jobs/{job}?state=succeeded")


def test_a_job_that_reports_progress_gets_an_expected_end(site, admin):
    job = site.submit(site.gate().command(before='sleep 0.5; echo 0.001 > "$FAIRGRANT_PROGRESS"'))
    says(admin, f"jobs/{job}", r"Expected end (in|within) .*\d[mh] ")


def test_a_waiting_job_shows_the_forecast_of_its_start(site, admin):
    command = site.gate().command()
    site.wait_for_tasks(site.submit(command, count=6, time_limit="10m"), running=6)
    job = site.submit(command, time_limit="10m")
    says(admin, f"jobs/{job}", r"Expected start (within|in .* to|in about) \d+m.* Expected end (within|in) ")


def test_a_failed_gang_names_the_rank_that_failed_first(site, admin):
    gate = site.gate()
    job = site.submit(
        gate.command(before="[ $FAIRGRANT_TASK != 1 ] || { echo oops >&2; exit 7; }"), count=3, gang=True
    )
    site.wait(job)
    assert re.search(r"Rank 1 failed first: .*7.* oops", admin.words(f"jobs/{job}"))
    assert f"#{job} gang Failed 0 / 3" in admin.words("jobs")


def test_a_drivers_job_shows_before_and_after_its_first_command(site, admin):
    with site.client.driver("steered") as driver:
        job = driver.job.id
        assert "A driver program makes its requests" in admin.words(f"jobs/{job}")
        assert f"#{job} driver Waiting" in admin.words("jobs")
        admin.text(f"speculation?job={job}")
        request = driver.request()
        assert driver.poll(30).kind == "granted"
        assert "none now" in admin.words(f"nodes/{request.node}")
        driver.run(request, ["echo", "steered", "well"]).wait(30)
        page = admin.words(f"jobs/{job}")
    assert page.count("steered well") >= 2
    assert "Clone" not in page


def test_jobs_are_filtered_sorted_and_paged(site, admin):
    site.put_queue("paged.leaf")
    ids = [
        site.submit(["true"], name=f"100%_{number:02}", queue="paged.leaf", held=True) for number in range(52)
    ]
    site.submit(["true"], name="100 other", held=True)

    def listed(query):
        return [int(each) for each in re.findall(r'id="job-(\d+)"', admin.text(f"jobs?{query}"))]

    assert listed("search=100%25_") == ids[:1:-1]
    assert listed("queue=paged&sort=name&page=2") == ids[50:]
    assert listed(f"search=%23{ids[7]}") == [ids[7]]
    assert listed("queue=paged&owner=nobody") == listed("queue=paged&state=failed") == []
    for sort in ("time", "-time", "-owner", "queue", "state", "nonsense"):
        assert len(listed(f"queue=paged&sort={sort}")) == 50


@pytest.mark.parametrize(
    "path",
    [
        *(
            "jobs?search=%00",
            "jobs?page=0",
            "jobs?queue=a..b",
            "jobs?state=odd",
            f"jobs/{2**64}",
            "jobs/999999",
        ),
        *(
            "queues/absent",
            "queues/a%20b",
            "nodes/absent",
            "users/absent",
            "speculation?job=x",
            "static/0/absent",
        ),
    ],
)
def test_a_bad_address_gets_a_page_that_says_so(admin, path):
    reply = admin.get(path)
    assert reply.status_code in (404, 422)
    assert "Go to the overview" in words(reply)
