"""Reports and CSV as a person downloads and opens them, for a run whose names look like markup and formulas."""

import pytest

from dashlab.formats.run_writer import save_run
from tests.support.builders import one_a_step, run_of
from tests.support.harness import choose, click_on, give_file, metric, settle, upload, visit
from tests.support.odd_names import FORMULA, LINK, ODD_NAMES, TAG, oddly_named_run, rows_of

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = "img[src=x], a[href='http://localhost']"


def download(page, control, folder):
    with page.expect_download() as started:
        control.click()
    path = folder / started.value.suggested_filename
    started.value.save_as(path)
    return path


def test_odd_names_stay_text_in_pages_csv_and_a_report_that_opens_offline(browser, server, tmp_path):
    save_run(oddly_named_run(), tmp_path / "odd.dashlab")
    page = visit(browser, server.url)
    choose(page, "Look at", "a saved run or snapshot")
    give_file(page, tmp_path / "odd.dashlab")
    expect(page.locator(".st-key-advice")).to_contain_text("The failure")
    for name in ODD_NAMES:
        expect(page.locator(".st-key-holders")).to_contain_text(name)
    expect(page.locator(MARKUP)).to_have_count(0)

    page.get_by_role("link", name="Show me").nth(1).click()
    page.get_by_role("radio", name="module", exact=True).click()
    expect(page.locator(".ytick")).to_have_text(ODD_NAMES)

    page.get_by_role("radio", name="call stack").click()
    expect(page.locator(".iciclelayer")).to_contain_text(FORMULA[:9])
    expect(page.locator(MARKUP)).to_have_count(0)

    page.get_by_role("tab", name="Search stacks").click()
    table = page.get_by_test_id("stDataFrame")
    expect(table).to_contain_text(FORMULA)
    settle(page)
    table.hover()
    expect(table.get_by_role("button", name="Search")).to_be_visible()
    expect(table.get_by_role("button", name="Download")).to_have_count(0)  # Streamlit's own, which marks no formula
    rows = rows_of(download(page, page.get_by_role("button", name="CSV"), tmp_path).read_bytes())
    lines = {row["Largest (MiB)"]: row["Source line"] for row in rows}
    assert lines["2"] == f"'{FORMULA}:1  {FORMULA}"
    expect(page.locator(MARKUP)).to_have_count(0)

    page.get_by_role("button", name="Save").click()
    saved = download(page, page.get_by_role("button", name="As a report"), tmp_path)
    check_the_report_offline(browser, saved, tmp_path)


def test_several_uploads_are_ranks_and_a_pinned_rank_is_compared_with_another(browser, server, tmp_path):
    files = [tmp_path / f"run.rank{rank}.dashlab" for rank in range(3)]
    for file, size in zip(files, (40, 90, 40), strict=True):
        save_run(run_of(one_a_step([size])), file)
    page = visit(browser, server.url)
    upload(page, files)
    expect(page.locator(".st-key-ranks")).to_contain_text("Rank 1 stands out")
    expect(metric(page, "Peak requested")).to_have_text("90 MiB")
    page.get_by_role("button", name="Pin").click()
    choose(page, "Rank", "rank 2")
    expect(page.locator(".st-key-what_changed")).to_contain_text("Tensors need 50 MiB less")
    report = download(page, page.get_by_role("button", name="Save this comparison"), tmp_path)
    assert "From the pinned run to the current run" in report.read_text()


def check_the_report_offline(browser, path, folder):
    page, requested, errors = browser.new_context(offline=True).new_page(), [], []
    page.set_default_timeout(90_000)
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))  # where a blocked request would show
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_contain_text("a request for 100 MiB failed")
    expect(page.locator(".chart:has(.main-svg)")).to_have_count(7)

    holders = page.locator("#held-at-the-failure")
    holders.locator(".chart").first.scroll_into_view_if_needed()
    click_on(page, holders.locator(".barlayer .point").first)
    expect(holders.locator(".hovertext")).to_contain_text(TAG[:30])
    by_module = holders.locator("details", has_text="By module")
    by_module.locator("summary").click()
    expect(by_module.locator("td:first-child")).to_have_text(ODD_NAMES)
    rows = rows_of(download(page, by_module.get_by_role("link"), folder).read_bytes())
    assert [row["Module"] for row in rows] == [TAG, LINK, f"'{FORMULA}"]

    expect(page.locator(MARKUP)).to_have_count(0)
    assert page.title() == f"{TAG}: memory report"
    assert ([url for url in requested if not url.startswith("data:")], errors) == ([path.as_uri()], [])
