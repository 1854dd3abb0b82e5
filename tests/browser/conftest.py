import importlib.util

import pytest

from tests.support import harness
from tests.support.places import need


@pytest.fixture(scope="session")
def _chromium():
    need(importlib.util.find_spec("playwright") and harness.find_chromium(), "needs Playwright, and Chromium on PATH")
    with harness.chromium() as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    yield _chromium
    for context in _chromium.contexts:
        context.close()


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """All servers share one cache, so that the default workload is recorded once."""
    return tmp_path_factory.mktemp("servers")


@pytest.fixture(scope="session")
def server(_chromium, folder):
    with harness.serving(folder) as running:
        yield running
    assert "Traceback" not in running.log.read_text()
