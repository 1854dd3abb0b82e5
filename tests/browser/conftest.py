import importlib.util

import pytest

from tests.support import harness
from tests.support.places import need


class StillBrowser:
    """Its pages do not animate. With no GPU, each frame takes the processor from the tests."""

    def __init__(self, browser):
        self._browser = browser

    def new_context(self, **options):
        return self._browser.new_context(reduced_motion="reduce", **options)

    def new_page(self):
        return self.new_context().new_page()


@pytest.fixture(scope="session")
def _chromium():
    need(importlib.util.find_spec("playwright") and harness.find_chromium(), "needs Playwright, and Chromium on PATH")
    from playwright.sync_api import expect

    expect.set_options(timeout=90_000)
    with harness.chromium() as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    yield StillBrowser(_chromium)
    for context in _chromium.contexts:
        context.close()


@pytest.fixture(scope="session")
def folder(cache_folder):
    """Servers that are started in it use the run's one cache."""
    return cache_folder.parent


@pytest.fixture(scope="session")
def server(_chromium, folder):
    with harness.serving(folder) as running:
        yield running
    assert "Traceback" not in running.log.read_text()
