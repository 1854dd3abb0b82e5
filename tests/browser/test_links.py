import re

import pytest

from tests.support.harness import choose, go_to, metric, serving, settle, type_into, visit

expect = pytest.importorskip("playwright.sync_api").expect


def test_a_link_opened_on_a_fresh_server_gives_the_same_figures(browser, server, tmp_path):
    page = visit(browser, f"{server.url}/fragmentation?model=transformer&shape.seq=100..500&shape.batch=3&steps=6")
    before = metric(page, "Peak reserved").inner_text()
    page.get_by_role("radio", name="random").click()
    page.get_by_text("Allocator", exact=True).first.click()
    choose(page, "PYTORCH_CUDA_ALLOC_CONF", "roundup_power2_divisions:2")
    expect(metric(page, "Peak reserved")).not_to_have_text(before)
    go_to(page, "Blocks")
    page.get_by_role("tab", name="What fills the peak").click()
    expect(page).to_have_url(re.compile("blocks.*view="))
    settle(page)
    with serving(tmp_path) as fresh:
        other = visit(browser, page.url.replace(server.url, fresh.url))
        expect(other.get_by_role("tab", name="What fills the peak")).to_have_attribute("aria-selected", "true")
        expect(other.get_by_role("radio", name="random")).to_be_checked()
        for each in (page, other):
            go_to(each, "Overview")
            expect(each.get_by_text("Show me").first).to_be_visible()
            settle(each)
        assert other.get_by_test_id("stMetricValue").all_inner_texts() == (
            page.get_by_test_id("stMetricValue").all_inner_texts()
        )
        expect(metric(other, "Peak reserved")).not_to_have_text(before)


def test_the_sidebar_changes_beside_a_tab_that_is_in_the_address(browser, server):
    page = visit(browser, f"{server.url}/blocks?view=Whole+run")
    page.get_by_role("radio", name="falling").click()
    expect(page).to_have_url(re.compile(r"(?=.*order=falling).*view=Whole"))
    page.get_by_role("radio", name="rising").click()
    expect(page).to_have_url(re.compile(r"(?!.*order=).*view=Whole"))


def test_back_returns_through_each_experiment_to_the_first(browser, server):
    page = visit(browser, f"{server.url}/blocks")
    page.get_by_role("radio", name="falling").click()
    expect(page).to_have_url(re.compile("order=falling"))
    go_to(page, "Fragmentation")
    expect(page).to_have_url(re.compile("fragmentation.*order=falling"))
    choose(page, "Look at", "a saved run or snapshot")
    expect(page).to_have_url(re.compile(r"fragmentation\?own=[\w-]+$"))
    for route, order in (("fragmentation", "falling"), ("blocks", "falling"), ("blocks", "rising")):
        settle(page)
        page.go_back()
        expect(page).to_have_url(re.compile(f"/{route}"))
        expect(page.get_by_role("radio", name=order)).to_be_checked()


def test_bad_values_fall_back_with_a_notice(browser, server):
    usual = visit(browser, f"{server.url}/strides")
    page = visit(browser, f"{server.url}/strides?steps=999999999&chain=x.sum()&view=<b>none</b>")
    expect(page.locator("h4")).to_have_text(usual.locator("h4").inner_text())
    for notice in ("steps=999999999", "chain=x.sum()", "view=<b>none</b>"):
        expect(page.get_by_test_id("stAlertContentWarning")).to_contain_text(notice)

    type_into(usual, "Chain", "x.flip(0)")
    expect(usual.locator("h4")).to_contain_text("cop")
    page = visit(browser, usual.url)
    expect(page.locator("h4")).to_have_text(usual.locator("h4").inner_text())
    expect(page.get_by_test_id("stAlertContentWarning")).to_have_count(0)
