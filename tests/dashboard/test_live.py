"""What updates must not disturb, and what they must survive."""

import contextlib
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import watched


def link(cluster):
    return cluster.api.post("/sign-in-links").json()["path"]


def test_updates_keep_scroll_selection_and_open_panels(page, site):
    first, second = site.gate(), site.gate()
    job = site.submit(
        ["sh", "-c", f"seq 500; {first.block}; echo more; {second.block}"], env={"KEY": "value"}
    )
    page.set_viewport_size({"width": 1200, "height": 400})
    page.goto(f"{site.url}/jobs/{job}")
    log = page.get_by_label("Log")
    expect(log).to_contain_text("500")
    assert log.evaluate("log => log.scrollTop") > 1000
    page.get_by_text("1 variable").click()
    log.evaluate(
        """log => {
            log.scrollTop = 100;
            scrollTo(0, 250);
            getSelection().setBaseAndExtent(log.firstChild, 0, log.firstChild, 5);
        }"""
    )

    first.open()
    expect(log).to_contain_text("more")
    assert log.evaluate("log => [log.scrollTop, scrollY, String(getSelection())]") == [100, 250, "1\n2\n3"]
    expect(page.get_by_text("KEY=value")).to_be_visible()


def test_updates_keep_a_half_typed_form_and_its_cursor(page, site):
    page.goto(f"{site.url}/users")
    page.get_by_label("Role").select_option("admin")
    page.get_by_label("Name", exact=True).press_sequentially("hal")
    page.keyboard.press("ArrowLeft")

    site.add_user("newcomer")
    expect(page.locator("#users")).to_contain_text("newcomer")
    page.keyboard.type("i")
    expect(page.get_by_label("Name", exact=True)).to_have_value("hail")
    expect(page.get_by_label("Role")).to_have_value("admin")


def test_more_tabs_than_connections_all_stay_live_even_when_the_one_that_listens_closes(page, site):
    tabs = [page.context.new_page() for _ in range(8)]
    for tab in tabs:
        tab.goto(f"{site.url}/jobs")
    tabs.pop().close()
    site.submit(["true"], name="for every tab")
    for tab in tabs:
        expect(tab.locator("#jobs")).to_contain_text("for every tab")


def test_a_lost_connection_shows_and_mends_and_a_revoked_session_ends(browser, cluster):
    token = cluster.add_user("ana")
    with watched(browser, cluster.url) as context:
        context.expected.append("net::ERR_")
        page = context.new_page()
        page.goto(cluster.url + cluster.api_for(token).post("/sign-in-links").json()["path"])
        page.get_by_role("link", name="Jobs", exact=True).click()
        expect(page.locator("#connection")).to_have_text("Live")

        assert cluster.server.stop() == 0
        expect(page.get_by_role("alert")).to_contain_text("connection to the server is lost")
        cluster.start().submit(["true"], name="after the restart")
        expect(page.locator("#jobs")).to_contain_text("after the restart")
        expect(page.get_by_role("alert")).to_have_count(0)

        cluster.api.delete("/users/ana")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


@contextlib.contextmanager
def proxy(port, prefix, strips):
    """Like the simplest of proxies, it rewrites no header and no link."""

    class Forward(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as upstream:
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                upstream.request(
                    self.command, self.path.removeprefix(prefix * strips), body, dict(self.headers)
                )
                reply = upstream.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                with contextlib.suppress(OSError, http.client.HTTPException):
                    while piece := reply.read1(65536):
                        self.wfile.write(piece)
            return None

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("strips", [True, False])
def test_pages_work_behind_a_proxy_under_a_prefix(browser, make_cluster, strips):
    cluster = make_cluster().start(*([] if strips else ["--path-prefix", "/tools/batch/"]))
    job = cluster.submit(["true"], name="proxied")
    with proxy(cluster.port, "/tools/batch", strips) as url, watched(browser, url) as context:
        page = context.new_page()
        page.goto(url + link(cluster))
        expect(page.locator("#use-cpu svg").first).to_be_attached()
        page.get_by_role("link", name="proxied").click()
        page.get_by_role("button", name="Hold").click()
        expect(page.locator("#state")).to_have_text("Held")
        cluster.act(job, "cancel")
        expect(page.locator("#state")).to_have_text("Cancelled")
        assert page.url == f"{url}/jobs/{job}"
        assert [cookie["path"] for cookie in context.cookies()] == ["/tools/batch"]
        assert context.request.get(f"{url}/api/v1/jobs").status == 401
