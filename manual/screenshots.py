"""Takes the manual's pictures from a real server, in Chromium."""

import io
from typing import Any, NamedTuple

from PIL import Image

from manual import DOCS
from manual.outputs import beside_the_examples, in_own_process
from tests.support.harness import DASHLAB, chromium, serving, settle, visit

IMAGES = DOCS / "images"
_COLOURS = 96
_LONGEST_WAIT_MS = 300_000
_RUN = "before.dashlab"  # the tutorial's, on which the server opens


class Picture(NamedTuple):
    address: str
    press: str = ""  # selects a button, for what no address can hold
    shows: str = "[data-testid=stPlotlyChart]"  # selects the last thing that the page draws


PICTURES = {
    "overview": Picture("/", shows=".st-key-advice p"),
    "peak": Picture("/blocks?view=What+fills+the+peak"),
    "oom": Picture("/oom"),
    "fragmentation": Picture("/fragmentation?model=transformer&predict=true"),
    "lesson": Picture("/lessons?lesson=rising-lengths", press="button:has-text('False')"),
    "plan": Picture("/", press=".st-key-example-plan button", shows="text=Unchanged, the job would fit"),
}


def write_screenshots() -> None:
    with beside_the_examples() as folder:
        status, _, errors = in_own_process("predict", "--target", "rtx-4090", "-o", _RUN, "examples/train.py")
        if status:
            raise RuntimeError(errors)
        with serving(folder, [*DASHLAB, str(folder / _RUN)]) as server, chromium() as browser:
            for name, picture in PICTURES.items():
                image = Image.open(io.BytesIO(_take(browser, server.url, picture))).convert("RGB")
                small = image.quantize(_COLOURS, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
                small.save(IMAGES / f"{name}.png", optimize=True)


def _take(browser: Any, server_url: str, picture: Picture) -> bytes:
    page = visit(browser, server_url + picture.address, ready=picture.press or picture.shows)
    page.set_default_timeout(_LONGEST_WAIT_MS)
    if picture.press:
        page.locator(picture.press).locator("visible=true").first.click()
        page.mouse.move(0, 0)  # or a tooltip would stay open
        settle(page)
    page.locator(picture.shows).first.wait_for()
    page.get_by_test_id("stProgress").first.wait_for(state="detached")
    settle(page)
    page.wait_for_timeout(1500)  # for charts to take their final size
    image: bytes = page.screenshot()
    page.close()
    return image
