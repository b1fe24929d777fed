"""Photograph the dashboard of a real cluster. Run it as `python -m docs.screenshots`."""

import random
import re
import shutil
import tempfile
import time
from pathlib import Path

import click

from tests.dashboard.browser import browser_at, watched
from tests.dashboard.visitor import Visitor
from tests.harness import Cluster, wait_until

IMAGES = Path(__file__).parent / "images"
SIZES = {"wide": {"width": 1280, "height": 800}, "narrow": {"width": 390, "height": 800}}


def demo(cluster):
    """Wait for some history, and a moment when four teams compete."""
    up = cluster.spawn("up", "up", "--demo", "--port", 0, env=cluster.bare_env(TMPDIR=cluster.folder))
    token_file = wait_until(lambda: re.search(r"what (\S+) holds", up.output()))[1]
    cluster.url = re.search(r"up at (\S+)", up.output())[1]
    cluster.admin_token = Path(token_file).read_text().strip()
    cluster.api = cluster.api_for(cluster.admin_token)
    wait_until(lambda: cluster.items("/jobs", search="fine-tune")[1:], "the second round", timeout=240)
    time.sleep(4)
    jobs = {job["name"]: job["id"] for job in reversed(cluster.items("/jobs"))}
    return {
        "job": f"jobs/{jobs['variants']}",
        "job-failed": f"jobs/{jobs['read-checks']}",
        "job-waiting": f"jobs/{jobs['large-model']}",
        "clone": f"jobs/new?clone={jobs['lattice']}",
        "queue": "queues/root.bio",
        "queue-edit": "queues/root.ml/edit",
        "node": "nodes/gpu-1",
    }


def empty(cluster):
    cluster.start()
    return {"queue": "queues/root.default", "queue-new": "queues/new"}


def many_queues(cluster):
    """200 queues, of which 60 want more than a small cluster has."""
    chance = random.Random(1)
    leaves = [f"department-{number // 19}.group-{number % 19:02}" for number in range(190)]
    queues = {path: {"weight": chance.choice([1, 1, 2, 4])} for path in leaves}
    cluster.start().api.put("/configuration", json={"queues": queues}).raise_for_status()
    cluster.add_agents("a", "b", "c", cpu=64, memory="256G")
    for path in chance.sample(leaves, 60):
        size = {"cpu": chance.choice([2, 4, 8]), "memory": "4G"}
        job = cluster.submit(
            ["sleep", chance.randint(5, 90)], queue=path, count=chance.randint(1, 9), resources=size
        )
    time.sleep(15)
    return {
        "queues-open": "queues?open=all",
        "queue": "queues/root.department-3",
        "queue-edit": "queues/root.department-3/edit",
        "job": f"jobs/{job}",
    }


SCENES = {"demo": demo, "empty": empty, "many-queues": many_queues}
PAGES = {name: name for name in ("queues", "fairness", "speculation", "jobs", "nodes", "users", "operations")}
PAGES = {"overview": "", **PAGES, "submit": "jobs/new", "user": "users/admin"}
# For the README: the page, the theme, and the last part to show.
BEST = [
    ("overview", "light", "#use"),
    ("speculation", "dark", "#now"),
    ("queues", "light", "#tree"),
    ("job", "light", "#detail"),
]


def replayed(visitor, path):
    """The queue editor, with a weight changed and the past replayed."""
    form = visitor.form(path) | {"weight": "6"}
    page = visitor.post(path, data=form | {"replay": "start"}).text
    form |= dict(re.findall(r'name="(whatif|tried)" value="(\w+)"', page))
    while "data-running" in page:
        time.sleep(1)
        page = visitor.post(path, data=form | {"preview": ""}).text
    return page


def photograph(page, url, file, last="main"):
    page.goto(url)
    size = page.viewport_size
    # Charts are drawn once they near the screen.
    page.set_viewport_size(size | {"height": page.evaluate("document.documentElement.scrollHeight")})
    for chart in page.locator("[data-chart]").all():
        chart.locator("svg").first.wait_for()
    page.wait_for_timeout(200)
    if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
        click.echo(f"{file.name} is wider than its screen")
    box = page.locator(last).bounding_box()
    page.screenshot(path=file, clip={"x": 0, "y": 0, **size, "height": box["y"] + box["height"] + 15})
    page.set_viewport_size(size)


@click.command()
@click.option(
    "--review", type=click.Path(path_type=Path), help="Put every page here, not the best in docs/images."
)
@click.option("--scene", type=click.Choice(list(SCENES)), default="demo")
@click.option("--size", "sizes", type=click.Choice(list(SIZES)), multiple=True, default=list(SIZES))
@click.option(
    "--theme", "themes", type=click.Choice(["light", "dark"]), multiple=True, default=["light", "dark"]
)
def main(review, scene, sizes, themes):
    (review or IMAGES).mkdir(parents=True, exist_ok=True)
    chromium = shutil.which("chromium")
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster, browser_at(chromium) as browser:
        pages = PAGES | SCENES[scene](cluster)
        # Photographs take a while, so the pages are fetched first, and all show one moment.
        visitor = Visitor(cluster.url)
        fetched = {f"{cluster.url}/sign-in": visitor.get("sign-in").text}
        visitor.sign_in(cluster.admin_token)
        fetched |= {f"{cluster.url}/{path}": visitor.text(path) for path in pages.values()}
        pages["sign-in"] = "sign-in"
        if review and scene == "demo":
            pages["what-if"] = "queues/root.physics/edit"
            fetched[f"{cluster.url}/{pages['what-if']}"] = replayed(visitor, pages["what-if"])
        for user in cluster.items("/users"):
            cluster.api.delete(f"/users/{user['name']}")  # so that the demo submits no more
        cluster.cancel_all()
        with watched(browser, cluster.url, viewport=SIZES["wide"]) as context:
            context.add_cookies(
                [{"name": k, "value": v, "url": cluster.url} for k, v in visitor.cookies.items()]
            )
            context.route(
                lambda url: url in fetched,
                lambda route: route.fulfill(body=fetched[route.request.url], content_type="text/html"),
            )
            page = context.new_page()
            for name, theme, last in [] if review else BEST:
                page.emulate_media(color_scheme=theme)
                photograph(page, f"{cluster.url}/{pages[name]}", IMAGES / f"{name}.png", last)
            for size, theme in [(size, theme) for size in sizes for theme in themes if review]:
                page.set_viewport_size(SIZES[size])
                page.emulate_media(color_scheme=theme)
                for name, path in pages.items():
                    photograph(page, f"{cluster.url}/{path}", review / f"{scene}-{name}-{size}-{theme}.png")


if __name__ == "__main__":
    main(prog_name="python -m docs.screenshots")
