import pytest

from tests.dashboard.browser import browser_at, watched
from tests.dashboard.visitor import Visitor


@pytest.fixture(scope="module")
def browser(chromium):
    with browser_at(chromium) as browser:
        yield browser


@pytest.fixture(scope="module")
def _with_nodes(shared_cluster):
    shared_cluster.add_agents("a", "b", cpu=3)
    return shared_cluster


@pytest.fixture
def site(_with_nodes):
    """A module's cluster, with the nodes a and b of three CPUs each, and left idle after each test."""
    yield _with_nodes
    _with_nodes.cancel_all()


@pytest.fixture
def context(browser, site):
    with watched(browser, site.url) as context:
        yield context


@pytest.fixture
def page(context, site):
    """A tab in which the admin has signed in."""
    context.request.get(site.url + site.api.post("/sign-in-links").json()["path"], max_redirects=0)
    return context.new_page()


@pytest.fixture
def admin(site):
    with Visitor(site.url) as visitor:
        yield visitor.sign_in(site.admin_token)
