"""From a snapshot or an error message to what to change."""

import pytest

from tests.support.harness import choose, give_file, go_to, metric, settle, type_into, upload, visit
from tests.support.samples import FRAGMENTED

expect = pytest.importorskip("playwright.sync_api").expect


def test_an_uploaded_failure_leads_to_a_line_to_paste(browser, server, shared):
    page = visit(browser, server.url)
    upload(page, shared / "snapshots" / "llama8b-fsdp-oom.pickle")
    expect(page.locator("h4")).to_contain_text("a request for 4,008 MiB failed at loss.py:21")
    advice = page.locator(".st-key-advice")
    expect(advice).to_contain_text("166 MiB short")
    expect(page.locator(".st-key-holders")).to_contain_text("14 GiB model.py:340")
    expect(advice).to_contain_text("export PYTORCH_CUDA_ALLOC_CONF='expandable_segments:True'")
    expect(page.locator(".js-plotly-plot").get_by_text("out of memory")).to_be_visible()
    go_to(page, "Blocks")
    page.get_by_role("tab", name="Search stacks").click()
    type_into(page, "Search", "cross_entropy")
    expect(page.get_by_test_id("stDataFrame")).to_contain_text("loss.py:21")


def test_what_if_takes_a_capacity_and_a_choice_of_ones_own(browser, server):
    page = visit(browser, f"{server.url}/what-if", ready=".ytick")
    chart = page.locator(".js-plotly-plot").first  # for a moment, a replaced chart can linger below the new one
    expect(chart).to_contain_text("arena allocator (not in PyTorch)")
    page.get_by_role("button", name="Add your own").click()
    type_into(page.get_by_test_id("stPopoverBody"), "Empty the cache every N steps", "5")
    settle(page)
    page.get_by_role("button", name="Add to the comparison").click()
    expect(chart).to_contain_text("empty_cache every 5 steps")
    page.keyboard.press("Escape")
    type_into(page, "Capacity for all", "90MiB")
    expect(chart).to_contain_text("runs out of memory")
    expect(page.locator("h4")).to_contain_text("In 90 MiB it runs out of memory")


def test_two_snapshots_confirm_a_fix_and_devices_can_be_chosen(browser, server, shared):
    page = visit(browser, f"{server.url}/what-if?view=Confirm+a+fix")
    upload(page, shared / "snapshots" / "lm-xl-ctx128-nograd.pickle")
    expect(metric(page, "Peak reserved")).to_have_text("12.9 GiB")
    page.get_by_role("button", name="Pin").click()
    give_file(page, shared / "snapshots" / "expandable-lm-xl-ctx128.pickle")
    expect(page.get_by_test_id("stMetricDelta").last).to_contain_text("124 MiB")
    expect(page.get_by_test_id("stMetricDelta").first).to_have_text("-1 point")
    expect(page.locator(".st-key-fix_verdict")).to_contain_text("Better: the reserved peak falls by 124 MiB")
    expect(page.get_by_text("Pin the run or snapshot")).to_have_count(0)
    give_file(page, shared / "snapshots" / "expandable-3gpu-oom.pickle")
    expect(metric(page, "Peak reserved")).to_have_text("78.4 GiB")
    choose(page, "Device", "cuda:2")
    expect(metric(page, "Peak reserved")).to_have_text("20.4 GiB")


def test_a_pasted_error_is_explained(browser, server):
    page = visit(browser, f"{server.url}/oom")
    page.locator("textarea").fill(FRAGMENTED.replace("3.00 GiB", "9.00 GiB"))
    page.get_by_role("button", name="Explain it").click()
    expect(page.locator("h4")).to_contain_text("The card is full")
    expect(page.locator(".js-plotly-plot").first).to_contain_text("asked for: 9,216 MiB")
