"""From a failing view to its fix, and from a model's copy to the playground."""

import re

import pytest

from tests.support.harness import choose, click_on, settle, type_into, visit

expect = pytest.importorskip("playwright.sync_api").expect


def test_a_failing_view_is_explained_and_mended(browser, server):
    page = visit(browser, f"{server.url}/strides", ready=".barlayer")
    type_into(page, "Chain", "x.sum()")
    expect(page.get_by_test_id("stAlert")).to_contain_text("sum is not allowed")
    type_into(page, "Chain", "x.transpose(0, 1).clone().view(6, 8)")
    expect(page.locator("h4")).to_contain_text("cannot merge dimensions 0 and 1, because .transpose(0, 1)")
    explanation = page.locator(".st-key-chain_explanation")
    expect(explanation).to_contain_text("dimension 0 needs a stride of 48. It has 8.")
    expect(explanation).to_contain_text("at size 1, the view works")
    expect(explanation).to_contain_text("only when it must: copies 192 B")
    settle(page)
    page.get_by_role("button", name="Apply").first.click()
    expect(page.locator("h4")).to_contain_text(".view(6, 8) copies nothing")

    type_into(page, "Chain", "x.chunk(2, -1)[1] >= 12")
    expect(page.locator("h4")).to_contain_text("computes 24 B of bool")
    page.get_by_role("radio", name="chunk").click()
    expect(page.locator("h4")).to_contain_text("gives 2 views of the same storage, and [1] is 2×3×4")

    choose(page, "Preset", "Broadcasting")
    expect(page.locator("h4")).to_contain_text("24 elements overlap")
    settle(page)
    click_on(page, page.locator(".barlayer .point path").first)
    expect(page.locator(".linked")).to_have_count(5)  # four rows, and the one cell that they all read

    page.get_by_role("tab", name="What a layout costs").click()
    expect(page.locator("h4")).to_contain_text("contiguous() takes", timeout=60_000)
    expect(page.locator(".js-plotly-plot").first).to_contain_text("matrix product")


def test_a_link_holds_the_chain_and_the_chosen_one_of_two_equal_links(browser, server):
    page = visit(browser, f"{server.url}/strides?chain=x.sum()", ready=".barlayer")
    expect(page).to_have_url(f"{server.url}/strides")
    type_into(page, "Chain", "x.flip(0).T.T")
    expect(page.locator("h4")).to_contain_text(".T copies nothing: it reads the same storage as 2×3×8")
    page.get_by_role("radio", name=".T").first.click()
    expect(page.locator("h4")).to_contain_text("as 8×3×2")
    expect(page).to_have_url(re.compile("chain_link"))
    page.reload()
    expect(page.locator("h4")).to_contain_text("as 8×3×2")


def test_a_models_copy_opens_in_the_playground(browser, server):
    page = visit(browser, f"{server.url}/strides?view=Copies+in+the+model", ready="[data-testid=stDataFrame]")
    expect(page.locator("h4")).to_contain_text("in matmul at transformer.py")
    table = page.get_by_test_id("stDataFrame")
    table.scroll_into_view_if_needed()
    click_on(page, table, 0.4, 0.3)
    expect(page.locator("h4")).to_contain_text("because .permute(2, 0, 3, 1, 4)", timeout=30_000)
