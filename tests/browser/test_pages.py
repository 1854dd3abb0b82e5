"""The dashboard, used as a person would."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from dashlab.formats.run_reader import load_run
from dashlab.formats.run_writer import save_run
from dashlab.records.sizes import format_size
from dashlab.records.trace import Interned
from tests.support.harness import (
    choose,
    click_on,
    drag,
    give_file,
    go_to,
    metric,
    settle,
    slider_thumbs,
    type_into,
    upload,
    visit,
)
from tests.support.places import DATA
from tests.support.workers import ANNOUNCE_AND_HANG, is_gone, worker_of

expect = pytest.importorskip("playwright.sync_api").expect


def add_model(page, path):
    go_to(page, "Your model")
    page.get_by_role("radio", name="Path").click()
    type_into(page, "Path on this machine", path)
    expect(page.get_by_test_id("stSidebar")).to_contain_text("model.py")


def use_model(page, path):
    add_model(page, path)
    go_to(page, "Overview")


def test_a_first_visit_shows_a_real_run_that_responds_and_loads_nothing_from_elsewhere(browser, server, cli):
    page = browser.new_context().new_page()
    page.set_default_timeout(90_000)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(server.url)
    summary = json.loads(cli("run", "transformer", "--shape", "seq=32..640", "--order", "rising", "--json")[1])
    needed, reserved = (format_size(summary[f"peak_{name}_bytes"]) for name in ("requested", "reserved"))
    expect(page.locator("h4")).to_contain_text(f"Tensors need {needed}, but {reserved} is reserved: each larger input")
    expect(page.get_by_text("Requests measured on CPU").first).to_be_visible()
    expect(page.get_by_text("Placement replayed").first).to_be_visible()
    settle(page)
    check_that_the_range_and_the_order_change_the_figures(page)
    check_that_a_pinned_run_stays_beside_the_changed_one(page)
    assert [url for url in requested if not url.startswith((server.url, "data:", "blob:"))] == []


def check_that_the_range_and_the_order_change_the_figures(page):
    requested, reserved = metric(page, "Peak requested").inner_text(), metric(page, "Peak reserved").inner_text()
    bars = page.locator(".barlayer").inner_html()
    page.get_by_role("radio", name="falling").click()
    expect(metric(page, "Peak reserved")).not_to_have_text(reserved)
    expect(metric(page, "Peak requested")).to_have_text(requested)
    settle(page)
    assert page.locator(".barlayer").inner_html() != bars

    drag(page, slider_thumbs(page, "transformer-shape-seq-range").last, (0.5, 0.5), (-1, 0.5))
    expect(metric(page, "Peak requested")).not_to_have_text(requested)
    shorter = metric(page, "Peak requested").inner_text()
    go_to(page, "Fragmentation")
    expect(page.get_by_role("tab", name="Driver calls")).to_be_visible()
    expect(metric(page, "Peak requested")).to_have_text(shorter)


def check_that_a_pinned_run_stays_beside_the_changed_one(page):
    settle(page)
    reserved = metric(page, "Peak reserved").inner_text()
    page.get_by_role("button", name="Pin").click()
    page.get_by_text("Allocator", exact=True).first.click()
    choose(page, "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    expect(page.get_by_test_id("stPlotlyChart")).to_have_count(2)
    expect(page.get_by_test_id("stMetric").filter(has_text="Peak reserved").first).to_contain_text(reserved)
    expect(metric(page, "Peak reserved")).not_to_have_text(reserved)
    go_to(page, "Blocks")
    expect(page.locator(".js-plotly-plot .xtitle")).to_have_count(3)
    settle(page)
    pixels_per_unit = "maps => maps.map(({_fullLayout: {xaxis, yaxis}}) => `${xaxis._m} ${yaxis._m}`)"
    assert len(set(page.eval_on_selector_all(".js-plotly-plot", pixels_per_unit))) == 1


def test_scrub_step_jump_play_select_and_zoom(browser, server):
    page = visit(browser, f"{server.url}/blocks")
    caption, details = page.get_by_text(re.compile(r"^Event [\d,]+")), page.locator(".st-key-block_details")

    def event():
        return int(re.match(r"Event ([\d,]+?),? ", caption.inner_text())[1].replace(",", ""))

    peak = event()
    page.get_by_role("button", name="−1").click()
    expect(caption).to_contain_text(f"Event {peak - 1:,}")
    click_on(page, page.locator(".st-key-moment"), across=0.4)
    expect(caption).not_to_contain_text("step 30")
    page.get_by_role("button", name="Play").click()
    expect(caption).to_contain_text("step 30")
    page.get_by_role("button", name="Worst").click()
    expect(caption).not_to_contain_text("step 30")
    page.get_by_role("button", name="Peak", exact=True).click()
    expect(caption).to_contain_text(f"Event {peak:,}")

    settle(page)
    click_on(page, page.locator(".textpoint").filter(has_text="float32").first)
    expect(details).to_contain_text("scores = q @ k.transpose(-1, -2)")
    expect(details).to_contain_text("Transformer.blocks.0.attention")
    page.get_by_role("button", name="Zoom to its segment").click()
    expect(page.locator(".ytick")).to_have_count(1)
    check_that_the_whole_run_zooms_and_names_its_blocks(page)


def check_that_the_whole_run_zooms_and_names_its_blocks(page):
    page.get_by_role("tab", name="Whole run").click()
    expect(page.locator(".js-plotly-plot .xtitle")).to_have_text(["step"])
    settle(page)
    drag(page, page.locator(".nsewdrag"), (0.965, 0.02), (0.995, 0.4))
    # As a list, which waits out the moment when the old chart is still there beside the new.
    expect(page.locator(".js-plotly-plot .xtitle")).to_have_text(["event"])
    page.get_by_role("radio", name="Click to select").click()
    settle(page)
    click_on(page, page.locator(".barlayer .point").first)
    expect(page.locator(".st-key-block_details")).to_contain_text("transformer.py")
    page.get_by_role("button", name="Zoom out").click()
    expect(page.locator(".js-plotly-plot .xtitle")).to_have_text(["step"])


def test_play_waits_for_a_slow_server_and_obeys_an_impatient_visitor(browser, server):
    page = browser.new_context().new_page()
    page.set_default_timeout(90_000)
    held, holding = [], False

    def connect(socket):
        upstream = socket.connect_to_server()
        socket.on_message(lambda message: held.append((upstream, message)) if holding else upstream.send(message))

    def release():
        while held:
            upstream, message = held.pop(0)
            upstream.send(message)

    page.route_web_socket("**/_stcore/stream", connect)
    page.goto(f"{server.url}/blocks")
    caption = page.get_by_text(re.compile(r"^Event [\d,]+"))
    expect(caption).to_contain_text("step 30")
    settle(page)

    holding = True
    page.get_by_role("button", name="Play").dblclick()
    page.wait_for_timeout(100)
    for step in (1, 2):
        while not caption.filter(has_text=f"in step {step} ").count():
            release()
            page.wait_for_timeout(100)
    page.wait_for_timeout(1500)
    assert len(held) <= 1  # the request for the next frame, however long it goes unanswered

    page.get_by_role("button", name="Pause").dblclick()
    page.wait_for_timeout(100)
    holding = False
    release()
    expect(page.get_by_role("button", name="Play")).to_be_visible()
    page.wait_for_timeout(1000)
    expect(page.get_by_role("button", name="Play")).to_be_visible()
    expect(caption).to_contain_text(re.compile("in step [23] "))

    holding = True
    page.get_by_role("button", name="Play").click()
    while not caption.filter(has_text="in step 5 ").count():
        release()
        page.wait_for_timeout(100)
    while not held:
        page.wait_for_timeout(100)
    upstream, late_request_for_a_frame = held.pop()
    holding = False
    page.get_by_role("button", name="Peak", exact=True).click()
    expect(caption).to_contain_text("step 30")
    upstream.send(late_request_for_a_frame)
    page.wait_for_timeout(1000)
    assert "step 30" in caption.inner_text()


def test_each_finding_leads_to_its_view(browser, server):
    page = visit(browser, server.url)
    for index, tab in enumerate(["Driver calls", "What fills the peak", "Stranded segments"]):
        go_to(page, "Overview")
        expect(page.get_by_role("link", name="Show me")).to_have_count(3)
        settle(page)
        page.get_by_role("link", name="Show me").nth(index).click()
        expect(page.get_by_role("tab", name=tab)).to_have_attribute("aria-selected", "true")
    settle(page)
    click_on(page, page.get_by_test_id("stDataFrame"), across=0.018, down=0.4)
    expect(page.get_by_role("tab", name="At one moment")).to_have_attribute("aria-selected", "true")


def test_a_saved_run_opens_again_and_its_text_stays_text(browser, server, tmp_path):
    page = visit(browser, server.url)
    sentence = page.locator("h4").inner_text()
    page.get_by_role("button", name="Save").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="As a dashlab run").click()
    download.value.save_as(tmp_path / "kept.dashlab")
    page.keyboard.press("Escape")
    upload(page, DATA / "format-1.dashlab")
    expect(page.locator("h4")).to_contain_text("Tensors need 31.8 MiB")
    give_file(page, tmp_path / "kept.dashlab")
    expect(page.locator("h4")).to_have_text(sentence)
    check_that_text_from_a_file_stays_text(page, tmp_path)


def check_that_text_from_a_file_stays_text(page, tmp_path):
    name = "<b>x</b> [a](http://localhost/) **b** :red[c] :smile: $d$ www.localhost.test a->b `e`"
    run = load_run(DATA / "format-1.dashlab")
    trace = replace(run.trace, module=Interned.of([name] * len(run.trace)))
    save_run(replace(run, trace=trace, warnings=[name]), tmp_path / "odd.dashlab")
    give_file(page, tmp_path / "odd.dashlab")
    expect(page.get_by_test_id("stAlertContentWarning")).to_be_visible()
    go_to(page, "Blocks")
    for place in (page.get_by_test_id("stAlertContentWarning"), page.locator(".st-key-block_details")):
        expect(place).to_contain_text(name)
        expect(place.locator("a, b, .katex")).to_have_count(0)


def test_a_crash_leaves_the_last_result_and_an_edit_runs_again(browser, server, model_file):
    page = visit(browser, server.url)
    sentence = page.locator("h4").inner_text()
    use_model(page, model_file("os.abort()"))
    expect(page.get_by_test_id("stAlertContentError")).to_contain_text("The worker crashed")
    expect(page.locator("h4")).to_have_text(sentence)
    model_file()
    page.get_by_role("button", name="Run again").click()
    expect(page.locator("h4")).not_to_have_text(sentence)
    expect(page.get_by_test_id("stAlertContentError")).to_have_count(0)


@pytest.mark.parametrize("how", ["cancel", "choose another"])
def test_an_unwanted_job_is_stopped_with_one_left_on_another_page(browser, server, model_file, how):
    page = visit(browser, server.url)
    model = model_file(ANNOUNCE_AND_HANG)
    add_model(page, model)
    left_behind = worker_of(model)
    Path(f"{model}.pid").unlink()
    go_to(page, "Overview")
    expect(page.get_by_text("Running step 1 of 1")).to_be_visible()
    worker = worker_of(model)
    if how == "cancel":
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_text("Cancelled.")).to_be_visible()
    else:
        choose(page, "Look at", "transformer")
    assert is_gone(worker)
    assert is_gone(left_behind)
    expect(page.locator("h4")).to_contain_text("Tensors need")
