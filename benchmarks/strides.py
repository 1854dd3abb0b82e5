"""Editing the playground's chain, against a chart of 100 bars. Every chain is new, so each edit runs torch."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.repaint import Action, against_floor, floor_server, scrub, watched
from benchmarks.report import Ratio
from tests.support import harness

# By name: the size of x, and a chain with a place for the round's number.
CHAINS = {
    "a chain": ("4, 12", "x[:, {0}:].t().reshape(-1)"),
    "a failing view": ("2, 12, 8", "x[:, {0}:].view(2, -1, 2, 4).transpose(1, 2).view(4, -1, 4)"),
    "a chain on 8×3×224×224": ("8, 3, 224, 224", "x[:, :, {0}:].permute(0, 2, 3, 1).contiguous()"),
}


def edit(page: Any, template: str) -> Action:
    def action(round_: int) -> None:
        page.locator(".st-key-chain input").fill(template.format(round_))
        page.locator("h4").click()  # leaving the box sends it

    return action


def measure() -> Iterator[Ratio]:
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.serving(Path(folder)) as server,
        floor_server(Path(folder)) as plain,
        harness.chromium() as browser,
    ):
        floor, page = watched(browser, plain.url), watched(browser, f"{server.url}/strides")
        for name, (size, template) in CHAINS.items():
            for label, text in (("Chain", "x"), ("Size of x", size)):
                harness.type_into(page, label, text)
                harness.settle(page)
            yield against_floor(f"Editing {name}", page, edit(page, template), floor, scrub(floor), target=2.5)
