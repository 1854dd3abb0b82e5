"""A real server and a real Chromium, shared by the browser tests and the benchmark."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress

from tests.support.places import ROOT

DASHLAB = [sys.executable, "-m", "dashlab", "serve"]
WINDOW = {"width": 1280, "height": 720}
MENUS = {
    "Find the cause": ["Out of memory", "What if", "Blocks", "Fragmentation"],
    "Will it fit?": ["Plan", "Your model", "Padding"],
    "Learn": ["Lessons", "Strides", "Fusion"],
}
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def find_chromium():
    # The headless shell comes first: with no browser window to draw, it takes a quarter less CPU time.
    names = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
    names.insert(0, os.environ.get("DASHLAB_CHROMIUM", ""))
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium(*flags):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=[*_QUIET, *flags])
        yield browser
        browser.close()


class Server:
    def __init__(self, process, port, log):
        self.process, self.port, self.log = process, port, log
        self.url = f"http://127.0.0.1:{port}"


@contextmanager
def serving(folder, command=DASHLAB, port_flag="--port", cwd=ROOT, start=subprocess.Popen, **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    usual = {"STREAMLIT_SERVER_HEADLESS": "true", "DASHLAB_CACHE_DIR": str(folder / "cache")}
    environment = os.environ | usual | environment
    log = folder / f"server-{port}.log"
    with log.open("w") as output:
        process = start([*command, port_flag, str(port)], cwd=cwd, env=environment, stdout=output, stderr=output)
    try:
        server = Server(process, port, log)
        while not _answers(server):
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        yield server
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        process.wait()


def _answers(server):
    try:
        return urllib.request.urlopen(f"{server.url}/_stcore/health", timeout=5).status == 200
    except OSError:
        return False


def settle(page):
    """Waits until the script has finished and its charts are drawn."""
    page.wait_for_timeout(250)
    page.wait_for_function(
        """() => document.querySelector('[data-testid=stApp]')?.dataset.testScriptState === 'notRunning'
            && [...document.querySelectorAll('[data-testid=stPlotlyChart]')].every(c => c.querySelector('.main-svg'))
            && !document.querySelector('[data-testid=stSkeleton]')"""
    )


def visit(browser, url, ready="h4"):
    page = browser.new_page(viewport=WINDOW)
    page.set_default_timeout(90_000)
    page.goto(url)
    page.locator(ready).first.wait_for()
    settle(page)
    return page


def open_menu(page, name):
    page.get_by_test_id("stTopNavSection").filter(has_text=name).locator("visible=true").click()
    (menu := page.get_by_role("menu", name=name)).wait_for()
    return menu


def go_to(page, title):
    """By the navigation at the top, where every page but the overview is in a menu."""
    if menu := next((menu for menu, titles in MENUS.items() if title in titles), None):
        open_menu(page, menu).get_by_role("menuitem", name=title, exact=True).click()
    else:
        page.get_by_test_id("stHeader").get_by_role("link", name=title, exact=True).click()


def choose(page, label, option):
    # A section has a set height while it unfolds. It scrolls meanwhile, which would close the list again.
    page.wait_for_function("() => [...document.querySelectorAll('details')].every(section => !section.style.height)")
    box = page.get_by_role("combobox", name=label)
    # The click would scroll a box at the window's edge into view. A scroll is reported in the next frame.
    box.evaluate(
        """box => {
            box.scrollIntoView({block: 'center'});
            return new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));
        }"""
    )
    box.click()
    wanted = page.get_by_role("option", name=option, exact=True)
    page.get_by_role("option").first.wait_for()
    if not wanted.count():  # a long list holds only the rows that are in view
        box.fill(option)
    wanted.click()


def type_into(page, label, text):
    box = page.get_by_label(label, exact=True).and_(page.locator("input"))
    box.fill(text)
    box.press("Enter")


def metric(page, label):
    """The current run's figure, which is the last of its name."""
    return page.get_by_test_id("stMetric").filter(has_text=label).last.get_by_test_id("stMetricValue")


def click_on(page, locator, across=0.5, down=0.5):
    """By position, since Plotly covers its marks with a layer that takes the pointer."""
    box = locator.bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=3)
    page.wait_for_timeout(150)
    page.mouse.down()
    page.mouse.up()


def drag(page, locator, start, end):
    box = locator.bounding_box()
    (x0, y0), (x1, y1) = ((box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in (start, end))
    page.mouse.move(x0, y0)
    page.mouse.down()
    page.mouse.move(x1, y1, steps=4)
    page.mouse.up()


def slider_thumbs(page, key):
    return page.locator(f"[class*='st-key-{key}'] [data-testid=stSliderThumbValue]").locator("..")


def give_file(place, path):
    """To its one uploader. After an upload, the old control stays beside the new until the script has finished."""
    from playwright.sync_api import expect

    expect(uploader := place.get_by_test_id("stFileUploaderDropzoneInput")).to_have_count(1, timeout=90_000)
    uploader.set_input_files(path)


def upload(page, path):
    choose(page, "Look at", "a saved run or snapshot")
    give_file(page, path)
