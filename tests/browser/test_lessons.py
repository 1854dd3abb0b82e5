"""Through some lessons, as a reader would go, with nothing fetched from another host."""

import re

import pytest

from tests.support.harness import WINDOW, choose, settle
from tests.support.lessons import Experiment

expect = pytest.importorskip("playwright.sync_api").expect


def test_a_walk_through_some_lessons(browser, server, runner):
    first = Experiment(runner, "peak").result
    page, requests = browser.new_context(viewport=WINDOW).new_page(), []
    page.set_default_timeout(90_000)
    page.on("request", lambda request: requests.append(request.url))
    page.on("websocket", lambda socket: requests.append(socket.url.replace("ws://", "http://")))
    sentence, verdict = page.locator(".st-key-lesson_sentence"), page.locator(".st-key-lesson_verdict")
    chart = page.locator(".js-plotly-plot")

    def press(label):
        page.get_by_role("button", name=label, exact=True).press("Enter")

    def wait_for_question(claim):
        expect(page.locator("h4")).to_contain_text(claim)
        expect(page.get_by_text("Make a guess")).to_be_visible()
        settle(page)
        assert (chart.count(), sentence.count(), verdict.count()) == (0, 0, 0)

    page.goto(f"{server.url}/lessons?lesson=nonsense")
    expect(page.get_by_test_id("stAlert")).to_contain_text("There is no such lesson")
    expect(page.get_by_role("button", name="Previous")).to_be_disabled()
    wait_for_question("A fine-tune's memory peaks")
    press("False")
    expect(verdict).to_have_text("False. The claim fails in all 3 cases. You were right.")
    expect(sentence).to_have_text(first.sentence)
    settle(page)
    for part in (chart, page.locator(".st-key-lesson_evidence")):
        expect(part).to_be_in_viewport(ratio=1)

    choose(page, "Lesson", "5 of 16: The allocator, by hand")
    wait_for_question("If PyTorch's cache holds enough")
    press("It depends")
    for label, outcome in (
        ("del b", "merged into a free block of 20 MiB"),
        ("Empty the cache", "gave back 20 MiB"),
        ("1 MiB", "a asked for 1 MiB with nothing free"),
        ("Undo", "gave back 20 MiB"),
        ("Start empty", "Nothing is reserved yet"),
    ):
        expect(verdict).to_contain_text("You were right")
        press(label)
        expect(sentence).to_contain_text(outcome)
    expect(verdict).to_contain_text(re.compile(r"You were right\.\s+With your changes: Undecided"))

    page.goto(f"{server.url}/lessons?lesson=views&views.name=split+rows")
    press("True")
    expect(page.get_by_test_id("stCode")).to_contain_text("x.t().view(2, 3, 4)")
    page.locator(".st-key-lesson_link a").click()
    expect(page.locator("h4")).to_contain_text(".view(2, 3, 4) copies nothing")
    page.go_back()
    expect(verdict).to_contain_text("You guessed “True”")
    expect(page.get_by_test_id("stCode")).to_contain_text("x.t().view(2, 3, 4)")

    page.goto(f"{server.url}/lessons?lesson=by-hand&by-hand.moves=a30MiB.-a")
    press("Just show me")
    press("2 MiB")
    expect(sentence).to_contain_text("a asked for 2 MiB with 30 MiB free")
    expect(page).to_have_url(re.compile(r"/lessons\?.*by-hand\.moves=a30MiB\.-a\.a2MiB(&|$)"))
    assert requests
    assert [url for url in requests if not url.startswith((f"{server.url}/", "data:", "blob:"))] == []
