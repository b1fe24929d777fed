"""Cancel and retry by filter, through every way in."""

import html
import os
import pty
import re

import pytest

from fairgrant import Client, Refused
from tests.dashboard.visitor import Visitor, words


@pytest.fixture(scope="module")
def tokens(shared_cluster):
    shared_cluster.put_queue("bio", admins=["lead"])
    return {name: shared_cluster.add_user(name) for name in ("ana", "ben", "lead")}


@pytest.fixture
def submit(shared_cluster, tokens):
    """With no agent, these jobs wait."""
    apis = {name: shared_cluster.api_for(token) for name, token in tokens.items()}
    yield lambda user, name, **fields: shared_cluster.submit(["true"], api=apis[user], name=name, **fields)
    shared_cluster.client.cancel_jobs(all=True)


def waiting(cluster):
    return sorted(job.id for job in cluster.client.jobs(state="waiting"))


def test_a_filter_changes_only_matching_jobs_that_the_caller_may(shared_cluster, submit, tokens, fairgrant):
    ours = [submit("ana", "align 1"), submit("ana", "Align 2")]
    others = [submit("ana", "sort"), submit("ben", "align 3")]

    trial = fairgrant("cancel", "--search", "align", "--dry-run", token=tokens["ana"])
    assert trial.stdout.split() == list(map(str, ours))
    assert waiting(shared_cluster) == ours + others

    said = fairgrant("cancel", "--search", "align", token=tokens["ana"]).stderr
    assert said == "Cancelled 2 jobs of ana.\nLeft alone: 1 job that you may not change.\n"
    assert waiting(shared_cluster) == others

    assert "Retried 2 jobs" in fairgrant("retry", "--mine", "--search", "align", token=tokens["ana"]).stderr
    assert waiting(shared_cluster) == ours + others
    assert fairgrant("retry", "--search", "align").stderr == "No job to retry.\n"


def test_a_queues_admin_reaches_that_queue_alone_and_is_audited(shared_cluster, submit, tokens):
    inside, outside = submit("ana", "a", queue="bio"), submit("ana", "b")
    with Client(shared_cluster.url, tokens["lead"]) as client:
        result = client.cancel_jobs(all=True)
    assert result == {"jobs": [inside], "owners": {"ana": 1}, "refused": [], "forbidden": 1}
    assert waiting(shared_cluster) == [outside]
    entry = shared_cluster.items("/audit")[0]
    assert (entry["action"], entry["subject"]) == ("job.cancel", str(inside))


def test_an_empty_or_misspelt_filter_changes_nothing(shared_cluster, submit, fairgrant):
    job = submit("ana", "a")
    for arguments in (
        [],
        ["--yes"],
        ["--search", ""],
        ["--state", "waiting", "--owner", " "],
        [job, "--all"],
    ):
        fairgrant("cancel", *arguments, code=2)
    for filters in (
        {},
        {"owner": None},
        {"search": " "},
        {"id": [], "all": True},
        {"state": []},
        {"name": "b"},
    ):
        with pytest.raises(Refused):
            shared_cluster.client.cancel_jobs(**filters)
    assert waiting(shared_cluster) == [job]


def test_a_refused_job_is_named_and_the_rest_go_on(shared_cluster, submit, fairgrant):
    shared_cluster.put_queue("closing")
    stranded, fine = submit("ana", "twice", queue="closing"), submit("ana", "twice")
    fairgrant("cancel", "--search", "twice")
    shared_cluster.put_queue("closing", submitters=["ben"])
    said = fairgrant("retry", "--search", "twice", code=1).stderr
    assert f"Retried 1 job of ana.\nError: job {stranded}: " in said
    assert waiting(shared_cluster) == [fine]


@pytest.mark.parametrize("answer", ["y", "n"])
def test_a_terminal_is_asked_first_and_newer_jobs_are_spared(shared_cluster, submit, start, answer):
    seen = submit("ana", "a")
    master, slave = pty.openpty()
    process = start("cancel", "--all", stdin=slave)
    question = b"Cancel 1 job of ana?"
    assert process.stderr.read(len(question)) == question
    newer = submit("ben", "b")
    os.write(master, f"{answer}\n".encode())
    assert process.wait() == (answer == "n")
    assert waiting(shared_cluster) == ([newer] if answer == "y" else [seen, newer])
    os.close(master)
    os.close(slave)


def test_the_jobs_page_asks_and_then_changes_what_it_counted(shared_cluster, submit, tokens):
    chosen, other, foreign = submit("ana", "<b>fit"), submit("ana", "sort"), submit("ben", "<b>fit")
    visitor = Visitor(shared_cluster.url).sign_in(tokens["ana"])
    assert "matching" not in visitor.words("jobs")
    link = re.search(r'id="cancel-matching"[^>]* href="(.*?)"', visitor.text("jobs?search=<b>fit"))[1]
    page = visitor.text(html.unescape(link))
    assert "Cancel 1 job? Filter: search <b>fit." in words(page)
    assert "Left alone: 1 job" in words(page)

    newer = submit("ana", "<b>fit")
    target = html.unescape(re.search(r'<form [^>]*action="\.\./(.*?)"', page)[1])
    assert "Cancelled 1 job" in words(visitor.send_form(target))
    assert visitor.send_form("jobs/cancel?search=+").status_code == 422
    assert waiting(shared_cluster) == [other, foreign, newer]
    assert "Retried 1 job" in words(visitor.send_form(f"jobs/retry?search=%23{chosen}"))
    assert chosen in waiting(shared_cluster)


def test_many_jobs_go_in_one_request_and_keep_their_dependencies(make_cluster, database_url):
    cluster = make_cluster(database=database_url).start()
    first = cluster.submit(["true"])
    ids = [first, *(cluster.submit(["true"], after_jobs=[first]) for _ in range(140))]
    assert cluster.client.cancel_jobs(state="waiting")["jobs"] == ids
    assert waiting(cluster) == []
    assert cluster.client.retry_jobs(id=ids)["jobs"] == waiting(cluster) == ids
    assert [reason["code"] for reason in cluster.client.job(ids[-1]).why()["reasons"]] == ["dependency"]
    assert [job.id for job in cluster.client.jobs(id=range(2, 2000))] == ids[:0:-1]
    assert cluster.client.jobs(id=[]) == []
