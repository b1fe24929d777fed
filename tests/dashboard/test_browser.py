"""What people do in a browser. A test fails if its pages log an error or ask another host for anything."""

import json
import re

from playwright.sync_api import expect

from tests.harness import wait_until

MARKUP = '<img src=x onerror="alert(1)"><b>bold</b> &amp; </script></textarea>\'"'


def test_sign_in_submit_and_watch_the_job_finish_without_a_reload(context, site):
    gate, page = site.gate(), context.new_page()
    page.goto(f"{site.url}/jobs")
    page.get_by_label("Token").fill(site.admin_token)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Submit a job").click()
    page.get_by_label("Command").fill(f'sh -c "echo early {{index}}; {gate.block}; echo late"')
    page.get_by_label("Name", exact=True).fill("from the form")
    page.get_by_label("Tasks", exact=True).fill("2")
    page.get_by_role("button", name="Submit").click()

    expect(page.locator("#state")).to_have_text("Running")
    expect(page.get_by_label("Log")).to_have_text("early 0")
    page.evaluate("window.unreloaded = true")
    gate.open()
    expect(page.locator("#state")).to_have_text("Succeeded")
    expect(page.get_by_label("Log")).to_have_text("early 0 late")
    page.locator("#attempts").get_by_role("link", name="Task 1").click()
    expect(page.get_by_label("Log")).to_have_text("early 1 late")
    assert page.evaluate("window.unreloaded")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_bytes() == b"early 1\nlate\n"


def test_editing_a_weight_shows_the_shares_first_and_then_moves_the_bars(page, site):
    gate = site.gate()
    for name in ("red", "blue"):
        site.put_queue(name)
        site.submit(gate.command(), queue=name, count=10)
    page.goto(f"{site.url}/queues")
    mark = page.locator("[id='queue-root.red'] .fair")
    expect(mark).to_have_attribute("style", "left:50.00%")

    editor = page.context.new_page()
    editor.goto(f"{site.url}/queues")
    editor.get_by_role("link", name="Edit red").click()
    editor.get_by_label("Weight").fill("5")
    expect(editor.locator("[id='trial-root.blue'] td").last).to_have_text("3 → 1")
    assert site.get("/queues/red")["weight"] == 1
    editor.get_by_role("button", name="Save").click()

    expect(mark).to_have_attribute("style", "left:83.33%")
    expect(page.locator("[id='queue-root.blue'] .fair")).to_have_attribute("style", "left:16.67%")


def test_the_editor_replays_the_past_without_saving_or_losing_the_form(page, site):
    site.put_queue("past")
    site.wait(site.submit(["sleep", "0.3"], queue="past", count=6))
    page.goto(f"{site.url}/queues/past/edit")
    page.get_by_label("Maximum", exact=True).fill("cpu=1")
    page.get_by_role("button", name="Replay").click()

    # Six tasks that started together now take turns.
    expect(page.locator("[id='replayed-root.past'] [data-label='Task wait']")).to_contain_text("→")
    expect(page.locator("#whatif")).to_contain_text("of the real makespan")
    expect(page.get_by_label("Maximum", exact=True)).to_have_value("cpu=1")
    assert site.get("/queues/past")["max"] == {}
    page.get_by_label("Weight").fill("2")
    expect(page.locator("#whatif")).to_contain_text("has changed since this replay")


def test_a_copy_is_seen_to_race_and_win(page, site):
    stuck, copy = site.gate(), site.gate()
    script = f"case {{index}}.$FAIRGRANT_ATTEMPT in 0.1) {stuck.block};; 0.2) {copy.block};; esac"
    page.goto(f"{site.url}/speculation")
    rules = {"min_age": 0.2, "quantile": 1, "max_per_task": 1}
    job = site.submit(["sh", "-c", script], count=4, speculate=rules)
    expect(page.locator("#races")).to_contain_text(re.compile(r"Original on \w.*Copy on \w", re.S))
    copy.open()

    expect(page.locator("#won")).to_have_text("1")
    expect(page.locator("#copies")).to_contain_text("Won")
    expect(page.locator("#spread-chart")).to_contain_text("threshold")
    site.wait(job)
    labels = (
        "[...document.getElementById('timeline').data ?? []].flatMap(trace => trace.hovertext ?? []).join()"
    )
    wait_until(lambda: re.search(r"Original on \w: lost", page.evaluate(labels)), "the loser to be drawn")
    assert re.search(r"Copy on \w: won", page.evaluate(labels))


def test_hold_release_cancel_and_retry(page, site):
    gate = site.gate()
    job = site.submit(gate.command(), count=8)
    page.goto(f"{site.url}/jobs/{job}")
    state = page.locator("#state")

    def press(name):
        page.get_by_role("button", name=name, exact=True).click()

    press("Hold")
    expect(state).to_have_text("Held")
    expect(page.locator("#why")).to_contain_text("on hold")
    press("Release")
    expect(state).to_have_text("Running")
    press("Cancel")
    assert not site.job(job)["cancelling"]
    press("Yes, cancel")
    expect(state).to_have_text("Cancelled")
    gate.open()
    press("Retry")
    expect(state).to_have_text("Succeeded")


def test_a_node_is_drained_and_resumed_by_keyboard(page, site):
    page.goto(f"{site.url}/nodes")
    row = page.locator("#node-a")
    row.get_by_role("link", name="a", exact=True).focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(row).to_contain_text("Drained")
    page.keyboard.press("Enter")
    expect(row).to_contain_text("Ready")


def test_search_filters_and_order_live_in_the_url(page, site):
    for name in ("pear 2", "apple", "pear 1"):
        site.submit(["true"], name=name, held=True)
    page.goto(f"{site.url}/jobs?state=waiting")
    names = page.locator("#jobs .name")
    page.get_by_label("Search by name or id").fill("PEAR")
    expect(names).to_have_text(["pear 1", "pear 2"])
    page.get_by_role("link", name="Submitted").click()
    expect(names).to_have_text(["pear 2", "pear 1"])

    assert page.url == f"{site.url}/jobs?state=waiting&search=PEAR&sort=id"
    page.go_back()
    expect(names).to_have_text(["pear 1", "pear 2"])
    page.reload()
    expect(page.get_by_label("Search by name or id")).to_have_value("PEAR")


def test_markup_stays_text_and_every_page_fits_a_phone(page, site):
    command = ["sh", "-c", 'echo "$0" >&2; exit 3', "{item}"]
    job = site.submit(command, name=MARKUP, items=[MARKUP, "plain"], env={"KEY": MARKUP})
    site.wait(job)
    site.submit(["true"], name=MARKUP, require={"label": MARKUP})
    page.set_viewport_size({"width": 360, "height": 2400})

    page.goto(f"{site.url}/jobs/{job}")
    for place in ("h1", "#attempts", "#failures .excerpt", "#log pre", "#stage"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    page.goto(f"{site.url}/jobs/new?clone={job}")
    expect(page.get_by_label("Name", exact=True)).to_have_value(MARKUP)
    expect(page.get_by_label("Or items")).to_have_value(f"{MARKUP}\nplain")
    others = [
        "queues",
        "queues/default",
        "queues/new",
        "fairness",
        "nodes",
        "nodes/a",
        "users",
        "users/admin",
    ]
    for path in ["", "jobs", f"jobs/{job}", f"speculation?job={job}", *others]:
        page.goto(f"{site.url}/{path}")
        for chart in page.locator("[data-chart]").all()[:1]:
            expect(chart.locator("svg").first).to_be_attached()
        assert path in others or MARKUP in page.locator("main").text_content(), path
        assert page.locator("main img, main script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_chart_labels_stay_text(page, site):
    """No name that reaches a chart may hold markup today, so one is put into a chart's description."""
    job = site.wait(site.submit(["true"], count=2))["id"]
    label = "<a href=/>x</a>&lt;%{x}"

    def relabel(route):
        reply, name = route.fetch(), json.dumps(label).replace("&", "&amp;")
        route.fulfill(response=reply, body=re.sub(r'(?<="nodes":\[\{"name":)"\w"', name, reply.text()))

    page.route("**/speculation?*", relabel)
    page.goto(f"{site.url}/speculation?job={job}")
    expect(page.locator("#timeline .ytick").first).to_have_text(label)
    assert page.locator("#timeline a").count() == 0
    page.unroute_all(behavior="ignoreErrors")


def test_the_policy_stops_inline_scripts_and_pages_without_charts_skip_the_library(page, site):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{site.url}/queues")
    expect(page.locator("#connection")).to_have_text("Live")
    assert not [url for url in asked if "plotly" in url]

    page.context.expected.append("Content Security Policy")
    page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = true'}))"
    )
    assert page.evaluate("window.ran") is None
