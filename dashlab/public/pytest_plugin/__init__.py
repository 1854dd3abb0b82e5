"""The pytest plugin. pytest loads this file in every run, so it imports the rest only for a test with the marker.

`limit` is bytes, or a size such as "20GiB". With a `target`, the test runs on that virtual card as the first of `gpus`
ranks. It must then fit, and reserve no more than the limit. With no target it runs for real, and on the CPU the limit
is on its tensors. With `baseline`, it may pass its stored run by at most the share `tolerance`.

`pytest --dashlab-update` stores baselines in `memory_baselines/` beside the test. A missing baseline fails the test. A
failure prints the diff from the baseline, or else from the last pass in pytest's cache.
"""

import os
from typing import Any

import pytest

MARKER = "dashlab"
FIGURE = "dashlab"  # the name of the sentence among a test's properties
CHILD = "dashlab-one-test"  # the plugin that is registered in a marked test's own process
_ENVIRONMENT = pytest.StashKey[dict[str, str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    update = "store the memory of the tests that have a dashlab baseline, in place of checking it"
    parser.getgroup("dashlab").addoption("--dashlab-update", action="store_true", help=update)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(limit=None, *, baseline=False, tolerance=0.01, target=None, gpus=1): fail if the test's PyTorch "
        "memory passes a limit or its stored baseline, or does not fit the virtual card `target`",
    )
    config.stash[_ENVIRONMENT] = dict(os.environ)  # before any test can change it


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> bool | None:
    if not item.get_closest_marker(MARKER) or item.config.pluginmanager.has_plugin(CHILD):
        return None
    from dashlab.public.pytest_plugin.parent import run_in_own_process

    run_in_own_process(item, item.config.stash[_ENVIRONMENT])
    return True


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = [*terminalreporter.stats.get("passed", ()), *terminalreporter.stats.get("failed", ())]
    figures = {
        report.nodeid: text
        for report in reports
        for name, text in getattr(report, "user_properties", ())
        if name == FIGURE
    }
    if figures:
        terminalreporter.section("dashlab")
        for test, text in sorted(figures.items()):
            terminalreporter.line(f"{test}: {text}")
