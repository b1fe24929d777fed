"""The dashboard's pages for admins, in a real browser."""

import tarfile

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import browser_at, watched


@pytest.fixture
def cluster(make_cluster):
    return make_cluster().start()


def test_an_admin_runs_the_cluster_from_its_pages(cluster, chromium):
    cluster.add_user("ana")
    first, second = (cluster.client.submit(["true"], held=True).cancel() for _ in range(2))
    with browser_at(chromium) as browser, watched(browser, cluster.url) as context:
        context.expected.append("422")
        page = context.new_page()
        page.goto(cluster.client.sign_in_link())
        page.get_by_role("link", name="Operations").click()
        expect(page.locator("#checks")).to_contain_text("one is ready")

        page.get_by_label("Keep jobs").fill("6m")
        page.get_by_label("Stored jobs and logs of each user").fill("*=10G, ana=unlimited")
        page.get_by_label("Hosts for webhooks").fill(f"127.0.0.1:{cluster.port}")
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#settings [data-problem]")).to_contain_text("several ways")
        page.get_by_label("Keep jobs").fill("180d")
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#settings")).to_contain_text("Saved")
        saved = cluster.client.settings()
        assert (saved["keep_jobs"], saved["max_stored_bytes"]) == (
            180 * 86_400,
            {"*": 10 << 30, "ana": "unlimited"},
        )

        with page.expect_download() as download:
            page.get_by_role("button", name="Download a backup").click()
        with tarfile.open(download.value.path()) as archive:
            assert archive.getnames() == ["fairgrant.db"]

        page.goto(f"{cluster.url}/jobs/{first.id}")
        page.get_by_role("button", name="Remove", exact=True).click()
        page.get_by_role("button", name="Yes, remove").click()
        page.wait_for_url(f"{cluster.url}/jobs")
        assert [job.id for job in cluster.client.jobs()] == [second.id]

        page.goto(f"{cluster.url}/operations")
        page.get_by_label("Jobs that ended longer ago than").fill("0s")
        page.get_by_role("button", name="See what would go").click()
        expect(page.locator("#prune")).to_contain_text("This would prune 1 job")
        page.get_by_role("button", name="Prune", exact=True).click()
        expect(page.locator("#prune")).to_contain_text("Pruned 1 job")

        hooked = cluster.client.submit(["true"], held=True, webhook=f"{cluster.url}/absent").cancel()
        page.goto(f"{cluster.url}/jobs/{hooked.id}")
        expect(page.locator("#webhooks")).to_contain_text("it answered 404")

        page.goto(f"{cluster.url}/users/agent")
        page.get_by_label("Label").fill("<b>rack 4</b>")
        page.get_by_label("Node").fill("gpu1")
        page.get_by_role("button", name="New token").click()
        page.get_by_role("link", name="Done").click()
        expect(page.locator("#tokens")).to_contain_text("<b>rack 4</b> node gpu1")

        page.goto(f"{cluster.url}/users/ana")
        page.get_by_role("button", name="Webhook secret").click()
        expect(page.locator("main")).to_contain_text(cluster.client.webhook_secret("ana"))

        page.goto(f"{cluster.url}/operations/audit")
        expect(page.locator("#audit")).to_contain_text("<b>rack 4</b>")
        page.get_by_role("link", name="settings.set").click()
        expect(page.locator("#audit tbody tr")).to_have_count(1)
