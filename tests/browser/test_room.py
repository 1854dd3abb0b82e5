"""Several visitors at once. A server that accepts any host name is shared, though it listens on loopback alone."""

import json
import sys

import pytest

from tests.support.harness import choose, give_file, go_to, serving, type_into, visit
from tests.support.places import DATA
from tests.support.workers import ANNOUNCE_AND_HANG, WHEN_REAL, is_gone, until, worker_of

expect = pytest.importorskip("playwright.sync_api").expect

STREAMLIT = [sys.executable, "-m", "streamlit", "run", "app.py", "--server.disconnectedSessionTTL=4"]
RUN = DATA / "format-1.dashlab"


def upload(page, path):
    give_file(page, path)


def test_uploads_have_quotas_and_go_with_their_results_when_the_visitor_leaves(browser, folder, tmp_path):
    def join():
        page = visit(browser, f"{server.url}/padding", ready="input")
        type_into(page, "Join code", "orchid")
        choose(page, "Look at", "a saved run or snapshot")
        expect(page.get_by_text("A .dashlab run, or")).to_be_visible()
        go_to(page, "Blocks")
        expect(page.get_by_text("Finish choosing")).to_be_visible()
        return page

    def made_from_uploads():
        lists = (folder / "cache").glob("results/*/sources.json")
        return [path for file in lists for path in json.loads(file.read_text()) if str(uploads) in path]

    (uploads := tmp_path / "uploads").mkdir()
    size = RUN.stat().st_size
    (large := tmp_path / "large.dashlab").write_bytes(bytes(size + 1))
    settings = {"DASHLAB_MAX_VISITOR_UPLOADS": str(size), "DASHLAB_MAX_ROOM_UPLOADS": str(2 * size - 1)}
    settings |= {"DASHLAB_JOIN_CODE": "orchid", "TMPDIR": str(uploads)}
    with serving(folder, [*STREAMLIT, "--server.allowedHosts=*"], "--server.port", **settings) as server:
        first, second = join(), join()
        upload(first, RUN)
        until(made_from_uploads)
        errors = second.get_by_test_id("stAlertContentError")  # in the sidebar, and again in the page
        upload(second, large)
        expect(errors).to_contain_text(["DASHLAB_MAX_VISITOR_UPLOADS"] * 2)
        upload(second, RUN)
        expect(errors).to_contain_text(["DASHLAB_MAX_ROOM_UPLOADS"] * 2)
        assert len(list(uploads.rglob("*.dashlab"))) == 1

        first.close()
        until(lambda: not list(uploads.rglob("*.dashlab")))
        assert not made_from_uploads()
        upload(second, {"name": "second.dashlab", "mimeType": "application/zip", "buffer": RUN.read_bytes()})
        until(made_from_uploads)
    assert "Traceback" not in server.log.read_text()


def test_others_go_past_a_visitors_heavy_job_which_stops_when_they_leave(browser, folder, model_file):
    heavy = model_file(ANNOUNCE_AND_HANG.removeprefix(WHEN_REAL))
    with serving(folder, STREAMLIT, "--server.port", DASHLAB_MAX_WORKERS="1", DASHLAB_OPEN=heavy) as server:
        first = browser.new_page()
        first.goto(f"{server.url}/models")
        worker = worker_of(heavy)
        go_to(first, "Blocks")
        expect(first.get_by_text("Number 1 of 1 in the queue")).to_be_visible()

        second = browser.new_page()
        second.goto(f"{server.url}/blocks?model=cnn&steps=1")
        expect(second.locator("h4")).to_be_visible()
        assert worker.is_running()
        first.close()
        until(lambda: is_gone(worker))
    assert "Traceback" not in server.log.read_text()
