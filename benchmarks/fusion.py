"""The wait for the fusion page's first plan against torch.compile, and a cached plan's repaint against 100 bars."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.repaint import against_floor, floor_server, toggle, watched
from benchmarks.report import Ratio
from tests.support import harness

ROUNDS = 3


def first_plan_seconds(browser: Any) -> tuple[float, str]:
    """From the click on the page's link to its painted chart, on a server with empty caches. Also the shape shown."""
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.serving(Path(folder), TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor") as server,
    ):
        page = harness.visit(browser, f"{server.url}/oom")
        start = time.perf_counter()
        harness.go_to(page, "Fusion")
        page.locator(".st-key-kernel_details").wait_for()
        page.locator(".barlayer .point").first.wait_for()
        seconds = time.perf_counter() - start
        shape = page.get_by_role("combobox", name="Shape", exact=True).input_value()
        page.context.close()
    return seconds, shape


def compile_seconds(shape: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": folder}
        return float(subprocess.check_output([sys.executable, "-m", __name__, shape], env=environment))


def measure() -> Iterator[Ratio]:
    with harness.chromium() as browser:
        rounds = []
        for _ in range(ROUNDS):
            ours, shape = first_plan_seconds(browser)
            rounds.append((ours, compile_seconds(shape)))
        ours, compiling = map(median, zip(*rounds, strict=True))
        yield Ratio("The first static plan ÷ torch.compile", ours, compiling, 0.5)

        with (
            tempfile.TemporaryDirectory() as folder,
            harness.serving(Path(folder)) as server,
            floor_server(Path(folder)) as plain,
        ):
            floor, page = watched(browser, plain.url), watched(browser, f"{server.url}/fusion")

            def to_the_default(_: int) -> None:
                """From another model's plan, since the default's static and dynamic plans draw the same chart."""
                harness.choose(page, "Model or example", "Example: matmul + bias + relu")
                harness.settle(page)
                harness.choose(page, "Model or example", "The sidebar's model")

            switch = toggle(floor, "radio", ["second", "first"])
            yield against_floor("Changing to a cached plan", page, to_the_default, floor, switch, target=2.5)


def _time_torch_compile(shape: str) -> float:
    """As in the server, torch and Dynamo are already imported. Inductor's precompiled header is kept between runs."""
    import torch._dynamo

    from dashlab.features.fusion.records.graphs import parse_shape
    from dashlab.workloads import transformer

    sizes = parse_shape(shape)
    model, tokens = transformer.build().eval(), transformer.inputs(sizes["batch"], sizes["seq"])
    start = time.perf_counter()
    with torch.no_grad():
        torch.compile(model, dynamic=False)(tokens)
    return time.perf_counter() - start


if __name__ == "__main__":
    print(_time_torch_compile(sys.argv[1]))
