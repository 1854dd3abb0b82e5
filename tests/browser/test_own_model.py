import re

import pytest

from tests.support.harness import choose, give_file, go_to, settle, slider_thumbs, type_into, visit
from tests.support.samples import NET

expect = pytest.importorskip("playwright.sync_api").expect
# A badge may be gone again before a locator looks.
NOTE_TEXTS = """() => new MutationObserver(() => { window.seen += document.body.innerText })
    .observe(document.body, {subtree: true, childList: true, characterData: true})"""


def test_an_uploaded_module_shows_its_layers_what_fits_and_its_blocks(browser, server, tmp_path):
    (tmp_path / "net.py").write_text(NET)
    page = visit(browser, f"{server.url}/models")
    give_file(page, tmp_path / "net.py")
    expect(page.locator("h4")).to_contain_text("Net has 224 parameters")
    layers = page.get_by_test_id("stDataFrame")
    expect(layers).to_contain_text(["[batch, 8, (height - 1)//2 + 1, (width - 1)//2 + 1]"])
    type_into(page, "Inputs", "2,3,side,side")
    expect(layers).to_contain_text(["[2, 8, (side - 1)//2 + 1, (side - 1)//2 + 1]"])

    page.get_by_role("tab", name="Will it fit?").click()
    expect(page.get_by_role("heading", name="The largest side that fits in 14.1 GiB")).to_be_visible()
    settle(page)
    choose(page, "Card or capacity", "h100 (78.6 GiB of 80)")
    # As a list, which waits out the moment when the old chart is still there beside the new.
    expect(page.locator(".legend")).to_have_text([re.compile(r"the limit, 78\.6 GiB")])

    go_to(page, "Blocks")
    expect(page.locator(".st-key-block_details")).to_contain_text("side=64")
    page.get_by_role("tab", name="Search stacks").click()  # which block is the largest depends on the processor
    expect(page.get_by_test_id("stDataFrame")).to_contain_text("net.py")
    check_that_a_predictions_slider_answers_at_once_and_is_then_checked(page)


def check_that_a_predictions_slider_answers_at_once_and_is_then_checked(page):
    page.get_by_role("radio", name="predicted").click()
    expect(page.get_by_text("Requests predicted").first).to_be_visible()
    expect(page.get_by_text("finding this model's formulas")).to_have_count(0)
    page.get_by_role("tab", name="At one moment").click()
    settle(page)
    page.evaluate(NOTE_TEXTS)
    slider_thumbs(page, "file-").locator("input").press("ArrowRight")
    expect(page.locator("h4")).to_contain_text("side=72")
    page.get_by_role("button", name="−1").click()
    details = page.get_by_text(re.compile(r"^Event \d+"))
    settle(page)
    event = details.inner_text()
    expect(page.get_by_text("Predicted, unchecked")).to_have_count(0)
    settle(page)
    assert "Predicted, unchecked" in page.evaluate("window.seen")
    assert details.inner_text() == event


def test_the_editor_keeps_its_text_and_a_run_that_is_too_large_is_predicted_instead(browser, server):
    page = visit(browser, f"{server.url}/models")
    page.get_by_role("radio", name="Editor").click()

    def use(forward):
        code = NET.replace("self.conv(image).relu()", forward)
        page.get_by_role("textbox", name="A model file").fill(code)
        page.locator("h4, [data-testid=stAlert]").first.click()
        settle(page)
        page.get_by_role("button", name="Use this model").click()
        return code

    code = use("self.conv(image) +")
    expect(page.get_by_test_id("stAlertContentError")).to_contain_text(["model.py, line 9"] * 2)  # sidebar and page
    expect(page.get_by_role("textbox", name="A model file")).to_have_value(code)

    use("image.repeat(2**20, 1, 1, 1).sum().item()")
    expect(page.get_by_role("textbox", name="Inputs")).to_be_visible()
    go_to(page, "Overview")
    expect(page.get_by_text("A real run would not fit this machine")).to_be_visible()
    page.get_by_role("button", name="Predict it instead").click()
    expect(page.get_by_test_id("stMain").get_by_role("listitem").filter(has_text="A value was made up")).to_be_visible()
    go_to(page, "Blocks")
    page.get_by_role("button", name="assumption").click()
    expect(page.get_by_test_id("stPopoverBody")).to_contain_text("A value was made up")
