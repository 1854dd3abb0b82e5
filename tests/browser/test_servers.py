"""Fresh servers, started in each of the ways that there are."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from benchmarks.visitor import Visitor, websocket
from dashlab.features.lessons.content import warming
from dashlab.features.lessons.content.topics import LESSONS
from dashlab.jobs.runner import Runner
from dashlab.ui.sidebar.script import EXAMPLE
from tests.support.harness import DASHLAB, MENUS, choose, give_file, open_menu, serving, type_into, visit
from tests.support.loops import awaited
from tests.support.places import DATA, ROOT, need
from tests.support.streamlit_forks import StreamlitForks

expect = pytest.importorskip("playwright.sync_api").expect

ROUTES = {
    "": "Why the cache grew",
    "blocks": "At one moment",
    "fragmentation": "Process memory",
    "what-if": "Confirm a fix",
    "oom": "made-up figures",
    "plan": "It needs no change",
    "models": "Layer shapes",
    "strides": "What a layout costs",
    "fusion": "Over the stream",
    "padding": "Best buckets",
    "lessons": "Make a guess",
}
WITHOUT_SIDEBAR = ("oom", "strides", "lessons")


def check_first_request(server, route):
    """Over the websocket, as a browser asks, but without the seconds that one takes to load Streamlit's scripts."""

    async def ask():
        async with websocket(server.port) as socket:
            visitor = Visitor(socket, route)
            await visitor.open()
            assert ROUTES[route] in str([visitor.elements, visitor.tabs])
            if route == "lessons":  # whose chart waits for the guess
                await visitor.set(visitor.find("button", "guess:")[0], trigger_value=True)
            return visitor

    visitor = awaited(ask())
    assert visitor.errors == []
    assert any("stMainBlockContainer" in html.body for html in visitor.find("html"))  # the style, so app.py has run
    assert ("Look at" in [box.label for box in visitor.find("selectbox")]) == (route not in WITHOUT_SIDEBAR)
    assert visitor.find("plotly_chart")


def check_private_and_light(server):
    process = psutil.Process(server.process.pid)
    assert {link.laddr.ip for link in process.net_connections() if link.status == "LISTEN"} == {"127.0.0.1"}
    if sys.platform == "linux":
        assert not any("libtorch" in mapped.path for mapped in process.memory_maps())


@pytest.fixture(scope="module")
def _first_views(launcher):
    """In the cache, so that ten servers need not each load torch."""
    first = LESSONS[0]
    warming.compute(Runner(launcher), [*warming.page_jobs(), *first.jobs(**first.defaults)])


@pytest.fixture(scope="module")
def forks():
    with StreamlitForks() as started:
        yield started


@pytest.mark.usefixtures("_first_views")
@pytest.mark.parametrize("route", ROUTES)
def test_each_route_as_the_first_request(folder, forks, route):
    with serving(folder, ["run", "app.py"], "--server.port", start=forks.start) as server:
        check_first_request(server, route)
        check_private_and_light(server)


def test_a_late_request_for_a_fragment_is_ignored_once_its_page_has_ended_early(server):
    """An answer would draw at a place that the page no longer has, which blanks a browser's window."""

    async def ask():
        async with websocket(server.port) as socket:
            visitor = Visitor(socket, "models")
            await visitor.open()
            before = visitor.elements
            slider = next(found for kind, found, fragment in before if kind == "slider" and fragment)
            await visitor.set(visitor.find("selectbox", "source")[0], string_value=EXAMPLE)
            assert "is a script" in str(visitor.elements)
            visitor.elements = before
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(visitor.set(slider, double_array_value={"data": [slider.min]}), 1)
            assert visitor.elements == []

    awaited(ask())


def test_serve_opens_the_file_that_it_is_given_and_leaves_no_process(browser, tmp_path):
    with serving(tmp_path, [*DASHLAB, str(DATA / "format-1.dashlab")]) as server:
        expect(visit(browser, server.url).locator("h4")).to_contain_text("Tensors need 31.8 MiB")
        check_private_and_light(server)
        helpers = psutil.Process(server.process.pid).children(recursive=True)
    _, alive = psutil.wait_procs(helpers, timeout=15)
    assert helpers
    assert [helper for helper in alive if helper.status() != psutil.STATUS_ZOMBIE] == []


def install(source, target):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    subprocess.run([*pip, "--target", target, source], check=True, capture_output=True)
    return target


def files_in(site):
    files = (path for path in (site / "dashlab").rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(site): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    built = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", built]
    subprocess.run(command, check=True, capture_output=True, cwd=ROOT)
    return install(next(built.glob("*.whl")), built / "site")


def navigation_links(page):
    addresses = "links => links.map(link => link.href)"
    links = page.get_by_test_id("stTopNavLink").evaluate_all(addresses)
    for name in MENUS:
        links += open_menu(page, name).get_by_role("menuitem").evaluate_all(addresses)
        page.keyboard.press("Escape")
    return set(links)


def test_a_copy_installed_from_a_wheel_serves_the_same(browser, folder, from_wheel, tmp_path):
    settings = Path(".streamlit", "config.toml")
    assert (from_wheel / "dashlab" / "site" / settings).read_text() == (ROOT / settings).read_text()
    program, installed = str(from_wheel / "bin" / "dashlab"), {"PYTHONPATH": str(from_wheel)}
    report = [program, "report", DATA / "format-1.dashlab", "-o", "a.html"]
    subprocess.run(report, check=True, cwd=tmp_path, env=os.environ | installed)
    with serving(folder, [program, "serve"], cwd=tmp_path, **installed) as server:
        page = visit(browser, server.url)
        assert navigation_links(page) == {f"{server.url}/{route}" for route in ROUTES}
        expect(page.locator(".main-svg").first).to_be_visible()
        check_first_request(server, "blocks")
        check_private_and_light(server)


def test_the_wheel_has_every_file_that_a_checkout_serves(from_wheel):
    site = Path("dashlab", "site")
    pages = {site / path.relative_to(ROOT): path.read_bytes() for path in [ROOT / "app.py", *ROOT.glob("pages/*.py")]}
    packed = files_in(from_wheel)
    assert [path for path, content in (files_in(ROOT) | pages).items() if packed.get(path) != content] == []


def test_a_copy_installed_from_a_git_url_is_the_same_as_the_wheels(from_wheel, tmp_path):
    """The repository is a new one, so that it holds what is not yet committed here too."""
    need(shutil.which("git"), "needs git")
    repository = tmp_path / "repository"
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", f"--git-dir={repository}"]
    for arguments in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--no-verify", "--message", "All"]):
        subprocess.run([*git, f"--work-tree={ROOT}", *arguments], check=True, capture_output=True, cwd=ROOT)
    site = install(f"git+{repository.as_uri()}", tmp_path / "site")
    assert files_in(site) == files_in(from_wheel)
    inspect = [site / "bin" / "dashlab", "inspect", DATA / "format-1.dashlab"]
    printed = subprocess.check_output(inspect, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, text=True)
    assert "Tensors need 31.8 MiB" in printed


def test_a_join_code_makes_the_server_shared_and_a_reload_keeps_it_and_the_model(browser, tmp_path, model_file):
    jobs = tmp_path / "cache"  # a folder for each that has started, under work or results
    with serving(tmp_path, DASHLAB_JOIN_CODE="orchid") as server:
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
        give_file(page, model_file(top=f"open({str(server.log)!r})"))
        expect(page.get_by_test_id("stAlertContentError")).to_contain_text(["FileNotFoundError"] * 2)

        give_file(page, model_file(name="mine.py"))
        expect(page.locator("h4")).to_contain_text("72 parameters")
        page.reload()
        expect(page.get_by_role("link", name="mine.py")).to_be_visible()
        expect(page.locator("h4")).to_contain_text("72 parameters")
