"""The compiler's plan and graphs, as a visitor meets them."""

from urllib.parse import urlencode

import pytest

from tests.support.harness import click_on, settle

expect = pytest.importorskip("playwright.sync_api").expect
PATIENTLY = {"timeout": 240_000}


def opened(browser, server, query):
    """Unlike `visit`, this does not wait for the compiler."""
    page = browser.new_page()
    page.set_default_timeout(PATIENTLY["timeout"])
    page.goto(f"{server.url}/fusion?{urlencode(query)}")
    return page


def test_changing_the_mode_changes_the_graphs(browser, server):
    stream = {"model": "branching", "shape.batch": "8,16,24,64,1", "order": "given", "view": "Over the stream"}
    own = {"stream:The sidebar's model:Compiler mode": "dynamic", "stream:The sidebar's model:limit": 3}
    page = opened(browser, server, stream | own)
    expect(page.locator("h4")).to_contain_text("3 graphs served 5 steps", **PATIENTLY)
    chart = page.locator(".js-plotly-plot").first
    expect(chart).to_contain_text("graph 3, batch=1", **PATIENTLY)
    expect(chart).not_to_contain_text("recompile limit")
    expect(page.get_by_role("listitem").filter(has_text="Step 4")).to_contain_text("2 ≤ batch ≤ 32", **PATIENTLY)

    page.get_by_role("radio", name="static").click()
    expect(page.locator("h4")).to_contain_text("At step 4 torch reached its limit of 3 graphs", **PATIENTLY)
    expect(chart).to_contain_text("recompile limit", **PATIENTLY)
    expect(chart).not_to_contain_text("batch=1")


def test_a_click_selects_a_kernel_and_opens_a_folded_layer(browser, server):
    page = opened(browser, server, {})
    page.locator(".barlayer .point").first.wait_for()
    settle(page)
    details, boxes = page.locator(".st-key-kernel_details"), page.locator(".barlayer .trace").first.locator(".point")
    click_on(page, boxes.nth(3))
    expect(details).to_contain_text("Library call 4 in blocks.0.attention.qkv", **PATIENTLY)
    settle(page)
    click_on(page, boxes.nth(1))
    expect(details).to_contain_text("Not fused with 1", **PATIENTLY)
    page.get_by_role("button", name="Its code").click()
    expect(page.get_by_role("dialog")).to_contain_text('extern "C"', **PATIENTLY)
    page.keyboard.press("Escape")
    settle(page)

    folded = page.locator(".js-plotly-plot").get_by_text("▸ blocks.1")
    folded.scroll_into_view_if_needed()
    click_on(page, folded)
    expect(details).to_contain_text("in blocks.1", **PATIENTLY)
    expect(folded).to_have_count(0, **PATIENTLY)
