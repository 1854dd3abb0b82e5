"""From a log of lengths to buckets, and to the shapes of every page."""

import json
from pathlib import Path

import pytest

from tests.support.harness import choose, give_file, go_to, settle, slider_thumbs, type_into, visit

expect = pytest.importorskip("playwright.sync_api").expect


def upload_log(page, path, within="stMain"):
    give_file(page.get_by_test_id(within), path)


def test_a_log_is_uploaded_and_its_buckets_are_planned_and_downloaded(browser, server, shared):
    page = visit(browser, f"{server.url}/padding", ready=".main-svg")
    expect(page.locator(".js-plotly-plot").first).to_contain_text("wasted FLOPs")
    upload_log(page, shared / "lengths" / "azure_llm_2023_conv.csv")
    expect(page.locator("h4")).to_contain_text("91.8% of tokens, 8 powers of two waste 30.4%")
    page.get_by_role("tab", name="Batches").click()
    type_into(page.get_by_role("tabpanel", name="Batches"), "Batch size", "16")
    expect(page.locator("h4")).to_contain_text("66.9% of tokens")
    page.get_by_role("tab", name="Best buckets").click()
    expect(page.locator("h4")).to_contain_text("best 8 buckets, padding is 12.3%")
    settle(page)
    slider_thumbs(page, "padding-count").locator("input").press("ArrowLeft")
    expect(page.locator("h4")).to_contain_text("best 7 buckets")
    settle(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Buckets as JSON").click()
    saved = json.loads(Path(download.value.path()).read_text())
    assert (len(saved["boundaries"]), saved["boundaries"][-1]) == (7, 14050)
    expect(page.locator("h4")).to_contain_text(f"{saved['padding_fraction']:.1%}")


def test_a_log_chosen_in_the_sidebar_is_every_pages_stream(browser, server, tmp_path):
    (log := tmp_path / "lengths.csv").write_text("Tokens\n40\n90\nlost\n17\n")
    page = visit(browser, server.url)
    choose(page, "How seq varies", "log")
    upload_log(page, log, "stSidebar")
    expect(page.get_by_test_id("stMain")).to_contain_text("transformer, 3 steps", timeout=60_000)
    expect(page.get_by_test_id("stSidebar")).to_contain_text("Left out 1 of the 4 rows")
    go_to(page, "Padding")
    expect(page.get_by_test_id("stMain")).to_contain_text("lengths.csv: 3 requests", timeout=60_000)
    page.get_by_role("tab", name="Memory and time").click()
    expect(page.locator(".st-key-padding_header")).to_contain_text("reserves the least", timeout=60_000)
    page.get_by_role("button", name="on the other pages").click()
    expect(page.get_by_test_id("stSidebar")).to_contain_text("the padding policy “Best 8 buckets”")
    log.write_text("words\nonly\n")
    upload_log(page, log)
    expect(page.get_by_test_id("stMain")).to_contain_text("lengths.csv has no column of numbers")
