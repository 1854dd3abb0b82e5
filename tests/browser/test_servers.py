"""Fresh servers, started in each of the ways that there are."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.harness import DASHLAB, choose, serving, type_into, visit
from tests.support.places import DATA, ROOT

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

ROUTES = {
    "": "Why the cache grew",
    "blocks": "At one moment",
    "fragmentation": "Process memory",
    "what-if": "Confirm a fix",
    "oom": "made-up figures",
    "models": "Will it fit?",
    "strides": "What a layout costs",
    "fusion": "Over the stream",
    "padding": "Best buckets",
    "lessons": "Make a guess",
}
STREAMLIT = {"command": [sys.executable, "-m", "streamlit", "run", "app.py"], "port_flag": "--server.port"}


def check_route(browser, server, route):
    page = visit(browser, f"{server.url}/{route}")
    expect(page.get_by_text(ROUTES[route]).first).to_be_visible()
    expect(page.get_by_role("combobox", name="Look at")).to_be_visible()
    expect(page.locator(".main-svg").first).to_be_visible()
    expect(page.get_by_test_id("stException")).to_have_count(0)
    return page


def check_private_and_light(server):
    process = psutil.Process(server.process.pid)
    assert {link.laddr.ip for link in process.net_connections() if link.status == "LISTEN"} == {"127.0.0.1"}
    if sys.platform == "linux":
        assert not any("libtorch" in mapped.path for mapped in process.memory_maps())


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_as_the_first_request(browser, folder, route):
    with serving(folder, **STREAMLIT) as server:
        check_route(browser, server, route)
        check_private_and_light(server)
        helpers = psutil.Process(server.process.pid).children(recursive=True)
    _, alive = psutil.wait_procs(helpers, timeout=15)
    assert [helper for helper in alive if helper.status() != psutil.STATUS_ZOMBIE] == []


def test_serve_opens_the_file_that_it_is_given(browser, folder):
    with serving(folder, [*DASHLAB, str(DATA / "format-1.dashlab")]) as server:
        expect(visit(browser, server.url).locator("h4")).to_contain_text("Tensors need 31.8 MiB")


def test_a_copy_installed_from_a_wheel_serves_the_same(browser, folder, tmp_path):
    def run(*arguments):
        subprocess.run([sys.executable, "-m", *arguments], check=True, capture_output=True)

    run("hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    run("pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", next(tmp_path.glob("*.whl")))
    settings = Path(".streamlit", "config.toml")
    assert (tmp_path / "site" / "dashlab" / "site" / settings).read_text() == (ROOT / settings).read_text()
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    program = str(tmp_path / "site" / "bin" / "dashlab")
    subprocess.run(
        [program, "report", DATA / "format-1.dashlab", "-o", "a.html"], check=True, cwd=tmp_path, env=installed
    )
    command = [program, "serve"]
    with serving(folder, command, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site")) as server:
        for route in ROUTES:
            check_route(browser, server, route)
        check_private_and_light(server)


def test_another_host_name_makes_the_server_shared(browser, tmp_path, model_file):
    # It still listens on loopback alone: accepting any host name is enough.
    command = [*STREAMLIT["command"], "--server.allowedHosts=*"]
    jobs = tmp_path / "cache"  # a folder for each that has started, under work or results
    with serving(tmp_path, command, "--server.port", DASHLAB_JOIN_CODE="orchid") as server:
        page = visit(browser, f"{server.url}/blocks", ready="input")
        type_into(page, "Join code", "tulip")
        expect(page.get_by_text("That is not the join code.")).to_be_visible()
        expect(page.locator("h4, [data-testid=stSidebar]")).to_have_count(0)
        assert not list(jobs.glob("*/*"))
        type_into(page, "Join code", "Orchid")
        expect(page.locator("h4")).to_contain_text("Tensors peak")
        assert list(jobs.glob("*/*"))
        choose(page, "Look at", "a saved run or snapshot")
        expect(page.get_by_test_id("stFileUploader")).to_be_visible()
        expect(page.get_by_text("Path on this machine")).to_have_count(0)

        choose(page, "Look at", "your model")
        page.get_by_role("link", name="Add it").click()
        expect(page.get_by_role("radio", name="Editor")).to_be_visible()
        expect(page.get_by_role("radio", name="Path")).to_have_count(0)
        page.locator("input[type=file]").set_input_files(model_file(top=f"open({str(server.log)!r})"))
        expect(page.get_by_test_id("stAlertContentError")).to_contain_text("FileNotFoundError")
