"""Forms that were open while the cluster changed, and pruning, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.harness.cluster import checked

# The page, the subject's path in the API, another admin's change, and the field that is then marked.
# Then a field to type in, its text, and what that saves.
SUBJECTS = {
    "queue": (
        ("queues/lab/edit", "/queues/lab", {"submitters": ["ana"]}, "Submitters"),
        ("Weight", "3", {"weight": 3}),
    ),
    "pool": (
        ("pools/hpc/edit", "/pools/hpc", {"start_timeout": 99}, "Start timeout"),
        ("Idle timeout", "5m", {"idle_timeout": 300}),
    ),
    "settings": (
        ("operations", "/settings", {"webhook_hosts": ["hooks.example.org"]}, "Hosts for webhooks"),
        ("Keep the audit", "90d", {"keep_audit": 90 * 86_400}),
    ),
    "user": (
        ("users/ana", "/users/ana", {"role": "user"}, "Role"),
        ("Groups", "bio", {"groups": ["bio"]}),
    ),
}


@pytest.fixture(autouse=True)
def _subjects(site, context):
    context.expected += ["404", "409"]
    checked(site.api.put("/pools/hpc", json={"max_agents": 0}))
    site.api.delete("/users/ana")
    site.add_user("ana", role="admin")
    site.put_queue("lab", submitters=["ana", "bob"])


def save(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Save").click()


def stored(site, path):
    if path.startswith("/users/"):
        return next(user for user in site.items("/users") if path == f"/users/{user['name']}")
    return site.get(path)


@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_form_says_what_changed_meanwhile_and_then_saves_only_its_own_edits(site, page, subject):
    (address, path, theirs, marked), (label, text, mine) = SUBJECTS[subject]
    page.goto(f"{site.url}/{address}")
    page.get_by_label(label, exact=True).fill(text)
    checked(site.api.patch(path, json=theirs))
    if subject == "user":  # This page refreshes itself, which must not hide the change from its form.
        expect(page.locator(".heading")).to_contain_text("User, added")

    save(page)
    assert theirs.items() <= stored(site, path).items()
    assert not mine.items() <= stored(site, path).items()
    expect(page.locator("[data-problem]")).to_contain_text("changed after the form was opened")
    expect(page.locator(".field", has_text="Changed meanwhile").locator("label")).to_have_text(marked)
    expect(page.get_by_label(marked, exact=True)).to_be_visible()

    save(page)
    assert (theirs | mine).items() <= stored(site, path).items()


def test_a_name_that_was_taken_off_a_list_does_not_come_back_with_an_edit_of_that_list(site, page):
    page.goto(f"{site.url}/queues/lab/edit")
    page.get_by_label("Submitters").fill("ana, bob, <i>cy</i>")
    site.put_queue("lab", submitters=["ana"])

    save(page)
    assert page.get_by_text("from “ana, bob”. You had typed “ana, bob, <i>cy</i>”.").is_visible()
    save(page)
    assert site.get("/queues/lab")["submitters"] == ["ana"]


@pytest.mark.parametrize("subject", ["queue", "pool"])
def test_saving_does_not_bring_back_what_was_removed(site, page, subject):
    (address, path, *_), (label, text, _) = SUBJECTS[subject]
    page.goto(f"{site.url}/{address}")
    page.get_by_label(label, exact=True).fill(text)
    checked(site.api.delete(path))

    save(page)
    reply = site.api.get(path)
    assert reply.status_code == 404 or reply.json().get("state") == "removing"
    expect(page.locator("[data-problem]")).to_contain_text("removed" if subject == "queue" else "hpc")


def test_a_users_form_does_not_change_a_namesake(site, page):
    page.goto(f"{site.url}/users/ana")
    page.get_by_label("Groups").fill("wheel")
    checked(site.api.delete("/users/ana"))
    site.add_user("ana", role="admin")

    save(page)
    assert stored(site, "/users/ana")["groups"] == []
    expect(page.locator("[data-problem]")).to_contain_text("has been removed")


@pytest.mark.parametrize("scripts", [True, False])
def test_enter_in_a_what_if_field_saves_nothing(site, browser, scripts):
    with browser.new_context(java_script_enabled=scripts) as context:
        page = context.new_page()
        page.goto(site.client.sign_in_link())
        page.goto(f"{site.url}/queues/lab/edit")
        page.get_by_label("Weight").fill("9")
        page.get_by_label("More nodes").fill("2")
        asked = "replay=start" if scripts else "nodes=2"
        with page.expect_response(lambda reply: asked in (reply.request.post_data or "")):
            page.get_by_label("More nodes").press("Enter")
    assert site.get("/queues/lab")["weight"] == 1


def test_pruning_does_what_was_previewed_and_no_more(site, page):
    def press(name):
        with page.expect_navigation():
            page.get_by_role("button", name=name, exact=True).click()

    def run():
        return site.wait(site.submit(["echo", "hello"]))["id"]

    early = run()
    page.goto(f"{site.url}/operations")
    page.get_by_label("Jobs that ended longer ago than").fill("0s")
    page.get_by_label("Only their logs").check()
    press("See what would go")
    page.get_by_label("Only their logs").uncheck()
    press("Prune")
    assert site.logs(early) == b"hello\n"
    expect(page.locator("#prune")).to_contain_text("Nothing was pruned")
    expect(page.locator("#prune")).to_contain_text("This would prune 1 job")

    late = run()
    press("Prune")
    assert [job["id"] for job in site.items("/jobs")] == [late]
