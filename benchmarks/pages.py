"""The dashboard: how fast pages come with a long past, and what open ones cost the scheduler."""

import contextlib
import shutil
import threading
import time

from benchmarks.support import stored
from benchmarks.support.measure import Figure, in_turns, ratios, require, seconds
from tests.dashboard.browser import browser_at, watched
from tests.dashboard.visitor import Visitor
from tests.harness import Cluster

SMALL, LARGE = 10_000, 1_000_000
VIEWERS = 20
TASKS = 15_000

PAGES = [
    *("", "?span=30d", "queues", "queues?open=all", "queues/root.team3", "queues/root.team3/edit"),
    *("fairness", "fairness?by=user&span=30d", "speculation", "speculation?job=all"),
    *("jobs", "jobs?state=failed&sort=name", "jobs?search=absent", "jobs?sort=-time", "jobs/new"),
    *("jobs/2", "jobs/{big}", "jobs/{big}?state=failed", "nodes", "nodes/a", "users"),
]


def _with_a_past(cluster, attempts):
    """A running cluster with 50 busy queues: a signed-in visitor, and the id of its largest job."""
    big = stored.fill(cluster, attempts)
    cluster.start().add_agent("a", cpu=8)
    for path in stored.BUSY_QUEUES:
        cluster.submit(["sleep", "900"], queue=path, count=5)
    require(cluster.job(big)["stages"][0]["count"] == attempts // 10, "the large job to be stored")
    return Visitor(cluster.url).sign_in(cluster.admin_token), big


def long_past(cluster, rounds):
    figures = []
    with Cluster(cluster.folder / "small") as small:
        sites = [_with_a_past(small, SMALL), _with_a_past(cluster, LARGE)]
        for path in PAGES:

            def timer(visitor, big, path=path):
                return lambda: seconds(lambda: visitor.text(path.format(big=big)))[0] * 1000

            few, many = in_turns(3 * rounds, *(timer(*site) for site in sites))
            figures += [
                Figure(f"/{path}"[:31], "ms", many, at_most=200),
                Figure(f"  against {SMALL:,} attempts", "times", ratios(many, few), at_most=2),
            ]
        return figures + _drawing(*sites[1], rounds)


def _drawing(visitor, big, rounds):
    """In Chromium, the page of the job of 100,000 tasks beside that of a job of 100."""
    url = str(visitor.base_url).rstrip("/")
    with browser_at(shutil.which("chromium")) as browser, watched(browser, url) as context:
        context.add_cookies(
            [{"name": name, "value": value, "url": url} for name, value in visitor.cookies.items()]
        )
        page = context.new_page()

        def painted(job):
            page.goto(f"{url}/jobs/{job}")
            page.locator("#timeline .point").first.wait_for(state="attached")
            drawn = page.evaluate("performance.now()")
            return page.evaluate("performance.getEntriesByName('first-contentful-paint')[0].startTime"), drawn

        few, many = in_turns(rounds, lambda: painted(2), lambda: painted(big))
    first = [sample[0] for sample in many]
    return [
        Figure("100,000 tasks: page painted", "ms", first),
        Figure("  against 100 tasks", "times", ratios(first, [sample[0] for sample in few]), at_most=2),
        Figure("  timeline drawn too", "ms", [sample[1] for sample in many]),
    ]


@contextlib.contextmanager
def _watching(visitors, paths, refreshes):
    """Each does what a tab does, on a stream of its own. Real browsers would be on other machines."""
    done = threading.Event()

    def watch(visitor, path):
        with visitor.stream("GET", "events") as events:
            for line in events.iter_lines():
                if done.is_set():
                    return
                if line == "data: changed":
                    refreshes.append(visitor.get(path, headers={"Fairgrant-Refresh": "1"}).status_code)

    threads = [threading.Thread(target=watch, args=pair) for pair in zip(visitors, paths, strict=True)]
    for thread in threads:
        thread.start()
    yield
    done.set()
    for thread in threads:
        thread.join()


def open_dashboards(cluster, rounds):
    """Twenty users, spread over the pages, while the scheduler runs flat out."""
    cluster.start().add_agent("a", cpu=2)
    visitors = [
        Visitor(cluster.url).sign_in(cluster.add_user(f"user{n}", role="admin")) for n in range(VIEWERS)
    ]
    intervals = []

    def rate(watched_by):
        job = cluster.submit(["/bin/true"], count=TASKS, held=True)
        kinds = [
            "",
            "",
            "queues",
            "fairness",
            f"speculation?job={job}",
            "jobs",
            "nodes",
            *[f"jobs/{job}"] * 3,
        ]
        paths, refreshes = (kinds * 2)[: len(watched_by)], []
        for visitor, path in zip(watched_by, paths, strict=True):
            visitor.text(path)
        with _watching(watched_by, paths, refreshes):
            began = time.perf_counter()
            cluster.act(job, "release")
            require(cluster.wait(job, timeout=600)["tasks"]["succeeded"] == TASKS, "every task to succeed")
            elapsed, count = time.perf_counter() - began, len(refreshes)
        if watched_by:
            require(count >= VIEWERS and set(refreshes) == {200}, "every dashboard to be refreshed")
            intervals.append(elapsed * VIEWERS / count)
        return TASKS / elapsed

    alone, watched_rates = in_turns(rounds, lambda: rate([]), lambda: rate(visitors))
    return [
        Figure(f"{TASKS:,} /bin/true, unwatched", "tasks/s", alone),
        Figure(f"  with {VIEWERS} dashboards open", "tasks/s", watched_rates),
        Figure("  ratio", "times", ratios(watched_rates, alone), at_least=0.9),
        Figure("  each refreshed every", "s", intervals[1:]),
    ]
