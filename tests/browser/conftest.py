import importlib.util
from urllib.parse import urljoin

import pytest

from tests.support import harness
from tests.support.places import need


class StillBrowser:
    """Its pages do not animate. With no GPU, each frame takes the processor from the tests."""

    def __init__(self, browser):
        self._browser = browser
        self._spare, self._lent = [], []

    def new_context(self, **options):
        """For a page that is listened to, or that must never have loaded anything."""
        return self._browser.new_context(reduced_motion="reduce", **options)

    def new_page(self, viewport=None):
        """With no cookies and no storage. It has compiled Streamlit's scripts before, which halves a load's time."""
        self._lent.append(page := self._spare.pop() if self._spare else self.new_context().new_page())
        page.set_viewport_size(viewport or harness.WINDOW)
        page.set_default_timeout(90_000)
        return page

    def clear(self):
        while self._lent:
            if not (page := self._lent.pop()).is_closed() and _leave_site(page):
                self._spare.append(page)
        for context in set(self._browser.contexts) - {page.context for page in self._spare}:
            context.close()


def _leave_site(page):
    """For an empty page at the same address, so that Chromium keeps the page's process."""
    if not page.url.startswith("http:"):
        return False
    page.route(empty := urljoin(page.url, "/empty"), lambda route: route.fulfill(content_type="text/html"), times=1)
    page.goto(empty)
    page.evaluate("() => { localStorage.clear(); sessionStorage.clear() }")
    page.context.clear_cookies()
    page.mouse.move(0, 0)
    return True


@pytest.fixture(scope="session")
def _chromium():
    need(importlib.util.find_spec("playwright") and harness.find_chromium(), "needs Playwright, and Chromium on PATH")
    from playwright.sync_api import expect

    expect.set_options(timeout=90_000)
    with harness.chromium("--disable-gpu", "--disable-software-rasterizer") as browser:  # it would emulate one
        yield StillBrowser(browser)


@pytest.fixture
def browser(_chromium):
    yield _chromium
    _chromium.clear()


@pytest.fixture(scope="session")
def folder(cache_folder):
    """Servers that are started in it use the run's one cache."""
    return cache_folder.parent


@pytest.fixture(scope="session")
def server(_chromium, folder):
    with harness.serving(folder) as running:
        yield running
    assert "Traceback" not in running.log.read_text()
