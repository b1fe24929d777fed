import re

from playwright.sync_api import expect, sync_playwright


def test_health_and_the_schema_need_no_token(shared_cluster):
    anyone = shared_cluster.api_for(None)
    for path in ("/healthz", "/readyz", "/openapi.json"):
        assert anyone.get(shared_cluster.url + path).status_code == 200


def test_the_schema_describes_request_bodies_and_every_reference_resolves(shared_cluster):
    reply = shared_cluster.api.get(f"{shared_cluster.url}/openapi.json")
    schema = reply.json()
    assert "JobSpec" in str(schema["paths"]["/api/v1/jobs"]["post"]["requestBody"])
    references = set(re.findall(r'"\$ref": ?"(.*?)"', reply.text))
    assert references <= {f"#/components/schemas/{name}" for name in schema["components"]["schemas"]}


def test_the_docs_page_lists_the_routes_and_asks_no_other_host(shared_cluster, chromium):
    elsewhere = []

    def keep_to_the_server(route):
        if route.request.url.startswith(f"{shared_cluster.url}/"):
            route.continue_()
        else:
            elsewhere.append(route.request.url)
            route.abort()

    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        page = playwright.chromium.launch(executable_path=chromium, args=[offline]).new_page()
        page.route("**/*", keep_to_the_server)
        page.goto(f"{shared_cluster.url}/docs", wait_until="networkidle")
        expect(page.locator('[data-path="/api/v1/jobs"]')).to_have_count(2, timeout=30_000)
        expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()
    assert elsewhere == []
