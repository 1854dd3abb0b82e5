"""Through every lesson, as a reader would go, with nothing fetched from another host."""

import re

import pytest

from dashlab.features.lessons.content import warming
from dashlab.features.lessons.content.common import LOOK_FOR_GPU
from dashlab.features.lessons.content.topics import LESSONS, pools
from tests.support.harness import settle
from tests.support.lessons import Experiment

expect = pytest.importorskip("playwright.sync_api").expect


def test_a_walk_through_every_lesson(browser, server, runner):
    cuda = runner.submit(LOOK_FOR_GPU).result().cuda_available
    specs = [spec for lesson in LESSONS for spec in lesson.jobs(**lesson.defaults)]
    warming.compute(runner, warming.distinct([*specs, *pools.jobs(**pools.LESSON.defaults, cuda=cuda)]))
    page, requests = browser.new_context(viewport={"width": 1280, "height": 720}).new_page(), []
    page.set_default_timeout(90_000)
    page.on("request", lambda request: requests.append(request.url))
    page.on("websocket", lambda socket: requests.append(socket.url.replace("ws://", "http://")))
    sentence, verdict = page.locator(".st-key-lesson_sentence"), page.locator(".st-key-lesson_verdict")

    def press(label):
        page.get_by_role("button", name=label, exact=True).click()

    page.goto(f"{server.url}/lessons?lesson=nonsense")
    expect(page.get_by_test_id("stAlert")).to_contain_text("There is no such lesson")
    expect(page.get_by_role("button", name="Previous")).to_be_disabled()
    for lesson in LESSONS:
        result = Experiment(runner, lesson.slug, **{"cuda": cuda} if lesson.uses_gpu else {}).result
        expect(page.locator("h4")).to_contain_text(lesson.claim.replace("`", ""))
        expect(sentence).to_have_text(result.sentence.replace("`", ""))  # a timing too, so it was cached
        assert f"lesson={lesson.slug}" in page.url
        expect(page.get_by_text("Make a guess")).to_be_visible()
        expect(verdict).to_have_count(0)
        page.locator(".st-key-lesson_guess").get_by_text("False", exact=True).click()
        reply = "You were right" if result.verdict == "False" else "Not as you guessed"
        expect(verdict).to_contain_text(f"{result.verdict}. The claim")
        expect(verdict).to_contain_text(reply)
        settle(page)
        expect(page.locator(".js-plotly-plot")).to_have_count(len(result.charts))
        expect(page.get_by_test_id("stCode")).to_contain_text(result.code.splitlines()[-1].strip())
        expect(page.locator(".st-key-lesson_link a")).to_contain_text(result.link.label)
        if lesson.by_hand:
            for label, outcome in (
                ("del b", "merged into a free block of 20 MiB"),
                ("empty_cache()", "gave back 20 MiB"),
                ("1 MiB", "a asked for 1 MiB with 0 B free"),
                ("Undo", "gave back 20 MiB"),
                ("Start empty", "Nothing is reserved yet"),
            ):
                press(label)
                expect(sentence).to_contain_text(outcome)
        if lesson.slug == "stranding":
            page.get_by_text("expandable", exact=True).click()
            expect(verdict).to_contain_text("True. The claim")
        if lesson is not LESSONS[-1]:
            press("Next")
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    press("Previous")
    expect(page.locator("h4")).to_contain_text(LESSONS[-2].claim.replace("`", ""))

    page.goto(f"{server.url}/lessons?lesson=views&views.name=split+rows")
    expect(page.get_by_test_id("stCode")).to_contain_text("x.t().view(2, 3, 4)")
    page.locator(".st-key-lesson_link a").click()
    expect(page.locator("h4")).to_contain_text(".view(2, 3, 4) copies nothing")
    page.go_back()
    expect(page.get_by_test_id("stCode")).to_contain_text("x.t().view(2, 3, 4)")

    page.goto(f"{server.url}/lessons?lesson=by-hand&by-hand.moves=a30MiB.-a")
    press("2 MiB")
    expect(sentence).to_contain_text("a asked for 2 MiB with 30 MiB free")
    expect(page).to_have_url(re.compile(r"/lessons\?.*by-hand\.moves=a30MiB\.-a\.a2MiB(&|$)"))
    assert requests
    assert [url for url in requests if not url.startswith((f"{server.url}/", "data:", "blob:"))] == []
