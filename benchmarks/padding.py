"""Planning buckets for a million rows against reading them with pandas, and the repaint when K changes."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.repaint import against_floor, floor_server, scrub, watched
from benchmarks.report import Ratio
from dashlab.features.padding.analysis.policies import PolicySettings
from dashlab.features.padding.analysis.sentences import plan_as_json
from dashlab.features.padding.analysis.traffic import Traffic
from dashlab.formats.logs.lengths import LogFile
from tests.support import harness

ROWS, DISTINCT, BUCKETS = 1_000_000, 100_000, 32


def write_log(path: Path) -> None:
    """Every length up to the largest occurs, and the rest of the rows have a long tail."""
    rng = np.random.default_rng(0)
    tail = rng.lognormal(8, 1.2, ROWS - DISTINCT).astype(int) % DISTINCT + 1
    columns = {
        "timestamp": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(1, 10**5, ROWS).cumsum(), "us"),
        "tokens": rng.permutation(np.r_[np.arange(1, DISTINCT + 1), tail]),
        "generated": rng.integers(1, 1000, ROWS),
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def plan(path: Path) -> None:
    """All that `dashlab buckets` does, reading included."""
    traffic = Traffic(LogFile(path).read(["tokens"]))
    plan_as_json(traffic, PolicySettings(count=BUCKETS).planned(images=False))


def seconds(action: Callable[[Path], object], path: Path) -> float:
    start = time.perf_counter()
    action(path)
    return time.perf_counter() - start


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        write_log(path := Path(folder, "lengths.csv"))
        rounds = [(seconds(plan, path), seconds(pd.read_csv, path)) for _ in range(5)]
        ours, baseline = map(median, zip(*rounds, strict=True))
        yield Ratio(f"Planning {BUCKETS} buckets for a million rows ÷ read_csv", ours, baseline, 10)
        yield from _changing_the_count(path)


def _changing_the_count(path: Path) -> Iterator[Ratio]:
    """Each round moves to a count that has not been seen."""
    with harness.serving(path.parent) as server, floor_server(path.parent) as plain, harness.chromium() as browser:
        floor = watched(browser, plain.url)
        for view in ("Policies", "Best buckets"):
            page = watched(browser, f"{server.url}/padding?view={view}")
            page.get_by_test_id("stMain").locator("input[type=file]").set_input_files(path)
            page.get_by_text(f"{ROWS:,} requests").first.wait_for()
            harness.settle(page)
            action = scrub(page, "padding-count")
            name = f"Changing K in '{view}', a million rows"
            yield against_floor(name, page, action=action, floor=floor, floor_action=scrub(floor), target=2.5)
            page.context.close()
