import re

import pytest

from tests.support.harness import choose, click_on, go_to, settle, visit

expect = pytest.importorskip("playwright.sync_api").expect


def test_a_models_name_leads_to_a_plan_that_fits_and_on_to_its_blocks(browser, server):
    page = visit(browser, f"{server.url}/models?view=Will it fit%3F&model=matmul_relu&fit:multiple=2")
    expect(page.get_by_label("In multiples of", exact=True)).to_have_value("2")
    expect(page).to_have_url(re.compile(r"/plan\?.*model=matmul_relu"))
    expect(page.locator("h4")).to_contain_text("that fits in 14.1 GiB")
    choose(page, "GPU", "rtx-3060 (11.2 GiB of 12)")
    expect(page.locator("h4")).to_contain_text("that fits in 11.2 GiB")
    settle(page)

    page.get_by_role("tab", name="What to change").click()
    choose(page, "Model", "qwen2.5-7b")
    expect(page.get_by_role("heading", name="Does not fit: it needs 28.5 GiB and the rtx-3060 has")).to_be_visible()
    expect(page.get_by_text("Recommended:")).to_have_count(0)  # the verdict comes first
    expect(page.get_by_text("Recommended: Use 8-bit weights.")).to_be_visible()
    expect(page.get_by_text("Unchanged, the job would fit on rtx-5090")).to_be_visible()
    expect(page.get_by_test_id("stProgress")).to_have_count(0)
    settle(page)

    row = page.locator("[class*=st-key-plan_row_]").filter(has_text="Use 4-bit weights")
    row.scroll_into_view_if_needed()
    click_on(page, row, across=0.9)  # far from its button
    advice = page.get_by_text("Applied: Use 4-bit weights.").locator("..")
    expect(advice).to_contain_text("and fits")
    expect(page.locator("h4")).to_contain_text("With this change it fits")
    needs = re.search(r"It then needs ([\d,.]+ .iB)", advice.inner_text())[1]
    page.get_by_role("button", name="See its blocks").click()
    expect(page.locator(".st-key-block_details")).to_be_visible()
    expect(page.get_by_text("nf4 weights").first).to_be_visible()
    go_to(page, "Overview")
    expect(page.locator("h4")).to_contain_text(f"Fits: it needs {needs} and the rtx-3060")
