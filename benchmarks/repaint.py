"""From letting go of a control to the last painted change of a chart, against a chart of 100 bars."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.report import Ratio
from tests.support import harness
from tests.support.places import SHARED

ROUNDS = 9
_SLIDER_ROUNDS = 5  # each waits for a trace of a large model
LARGE_CONFIG = SHARED / "data" / "models" / "llama-70b.json"
Action = Callable[[int], object]

_WATCH = """() => {
    window.addEventListener('pointerup', () => { window.began = performance.now(); window.painted = 0 }, true)
    new MutationObserver(changes => {
        if (changes.some(change => change.target.closest?.('.js-plotly-plot .main-svg')))
            requestAnimationFrame(() => setTimeout(() => { window.painted = performance.now() }))
    }).observe(document.body, {subtree: true, childList: true, attributes: true})
}"""
_FINISHED = """() => window.painted && performance.now() - window.painted > 700
    && document.querySelector('[data-testid=stApp]').dataset.testScriptState === 'notRunning'"""


def timed(page: Any, action: Action, round_: int) -> float:
    page.evaluate("window.painted = 0")
    action(round_)
    page.wait_for_function(_FINISHED, polling=200)
    return float(page.evaluate("window.painted - window.began")) / 1000


def watched(browser: Any, url: str) -> Any:
    page = harness.visit(browser, url, ready=".main-svg")
    page.evaluate(_WATCH)
    return page


def scrub(page: Any, key: str = "moment") -> Action:
    return lambda round_: harness.click_on(page, page.locator(f"[class*=st-key-{key}]"), 0.1 + 0.08 * round_)


def toggle(page: Any, role: str, names: list[str]) -> Action:
    return lambda round_: page.get_by_role(role, name=names[round_ % 2]).click()


def against_floor(name: str, page: Any, action: Action, floor: Any, floor_action: Action, target: float = 2) -> Ratio:
    """The two take turns, so that whatever else the machine is doing affects both. The first round warms up."""
    rounds = [(timed(page, action, i), timed(floor, floor_action, i)) for i in range(ROUNDS + 1)][1:]
    ours, baseline = map(median, zip(*rounds, strict=True))
    return Ratio(f"{name} ÷ 100 bars", ours, baseline, target)


def floor_server(folder: Path) -> Any:
    command = [sys.executable, "-m", "streamlit", "run", str(Path(__file__).with_name("floor_app.py"))]
    return harness.serving(folder, command, "--server.port")


def measure() -> Iterator[Ratio]:
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.serving(Path(folder)) as server,
        floor_server(Path(folder)) as plain,
        harness.chromium() as browser,
    ):
        floor = watched(browser, plain.url)
        switch = toggle(floor, "radio", ["second", "first"])
        page = watched(browser, f"{server.url}/blocks")
        yield against_floor("Scrubbing the block map", page, scrub(page), floor, scrub(floor))
        for tab in ("Whole run", "What fills the peak", "At one moment"):
            page.get_by_role("tab", name="Stranded segments").click()
            harness.settle(page)

            def open_tab(_: int, tab: str = tab) -> None:
                page.get_by_role("tab", name="Stranded segments").click()
                page.get_by_test_id("stDataFrame").wait_for()
                harness.settle(page)
                page.get_by_role("tab", name=tab).click()

            yield against_floor(f"Opening the view '{tab}'", page, open_tab, floor, switch)
        page = watched(browser, f"{server.url}/fragmentation")
        detail = toggle(page, "radio", ["every event", "each step's peak"])
        yield against_floor("Changing the timeline's detail", page, detail, floor, switch)
        yield _changing_shapes(watched(browser, server.url), floor)
        if LARGE_CONFIG.exists():
            yield from _moving_sliders(Path(folder), browser, floor)


def _moving_sliders(folder: Path, browser: Any, floor: Any) -> Iterator[Ratio]:
    """On the overview. Every click is on a new size, and the floor is timed once the jobs behind it have ended.

    No card is chosen, since the weights alone would fill it and the chart would never change.
    """
    with harness.serving(folder, [*harness.DASHLAB, str(LARGE_CONFIG)]) as server:
        page = harness.visit(browser, f"{server.url}/padding")  # it has the sidebar, and records no run
        page.set_default_timeout(600_000)
        page.get_by_role("radio", name="predicted").click()
        page.get_by_text("Model and mode").click()
        page.get_by_role("radio", name="training").click()
        page.get_by_role("radio", name="bfloat16").first.click()
        page.get_by_text("Model and mode").click()
        harness.go_to(page, "Overview")
        page.locator(".st-key-law").get_by_text("tensors peak at").wait_for()  # the law has been found
        page.evaluate(_WATCH)
        for name, start in (("seq", 0.4), ("batch", 0.05)):
            ours, baseline = [], []
            for round_ in range(_SLIDER_ROUNDS + 1):
                page.get_by_text("What to change.").wait_for()
                harness.settle(page)
                baseline.append(timed(floor, scrub(floor), round_))
                slider = page.locator(f"[class*=shape-{name}-fixed]")
                slider.scroll_into_view_if_needed()
                ours.append(timed(page, partial(_click_along, page, slider, start), round_))
                page.get_by_text("Predicted, unchecked").first.wait_for(state="hidden")
            yield Ratio(
                f"Moving Llama-70B's {name} in training ÷ 100 bars", median(ours[1:]), median(baseline[1:]), 2.5
            )


def _click_along(page: Any, slider: Any, start: float, round_: int) -> None:
    harness.click_on(page, slider, start + 0.06 * round_)


def _changing_shapes(page: Any, floor: Any) -> Ratio:
    """Each new seed draws new lengths, so nothing is cached. The same recording is then timed in a new process."""
    ours, allowed = [], []
    seed = page.get_by_role("spinbutton", name="Seed")
    for round_ in range(1, 8):
        seed.fill(str(round_))
        ours.append(timed(page, lambda _: page.locator("h4").click(), round_))
        recording = float(subprocess.check_output([sys.executable, "-m", "benchmarks.recording", str(round_)]))
        allowed.append(recording + 4 * timed(floor, scrub(floor), round_))
    return Ratio("Changing shapes ÷ (recording + 4 × 100 bars)", median(ours), median(allowed), 1)
