"""The page holds the result back until the guess, scores the guess once, and keeps the evidence."""

import pytest

from dashlab.features.lessons.content.topics import LESSONS
from dashlab.features.lessons.records import WeighSnippets
from dashlab.records.tasks import Task
from tests.support.lessons import BY_SLUG, Experiment
from tests.support.site import QuickJobsOnly, control, open_site, said

STRANDING = "**It depends.** The claim holds in 1 of 3 cases.]"


@pytest.fixture
def open_lesson(runner, monkeypatch, tmp_path):
    def open_it(slug, query=(), jobs=None):
        jobs = jobs or QuickJobsOnly(runner, Task)
        return open_site(jobs, monkeypatch, tmp_path, {"lesson": slug, **dict(query)}, page="lessons")

    return open_it


def press(site, label):
    assert not control(site, label).click().run().exception


def go_to(site, slug):
    assert not control(site, "Lesson").set_value(slug).run().exception


def read(site):
    return said(site).replace("\N{NO-BREAK SPACE}", " ")


@pytest.mark.parametrize(
    "lesson",
    [pytest.param(each, marks=[pytest.mark.compiler] * (each.slug in ("fusion", "recompiles"))) for each in LESSONS],
    ids=BY_SLUG,
)
def test_the_result_is_held_back_until_the_guess(open_lesson, runner, lesson):
    result = Experiment(runner, lesson.slug).result
    site = open_lesson(lesson.slug)
    answer = [lesson.why, "The claim ", *result.provenance]
    if not any(spec.timed for spec in lesson.jobs(**lesson.defaults)):  # which a GPU would add to
        answer += [result.sentence, *(case.text for case in result.cases)]
    assert lesson.claim in read(site)
    assert [text for text in answer if text in read(site)] == []
    assert (len(site.get("plotly_chart")), len(site.code), len(site.button_group)) == (0, 0, 0)

    press(site, "False")
    assert [text for text in answer if text not in read(site)] == []
    assert (len(site.get("plotly_chart")), len(site.code)) == (len(result.charts), 1)
    assert "Make a guess" not in read(site)


@pytest.mark.parametrize(("answer", "reply"), [("It depends", "You were right."), ("True", "You guessed “True”.")])
def test_a_guess_is_scored_once(open_lesson, answer, reply):
    site = open_lesson("stranding")
    press(site, answer)
    assert f"{STRANDING} {reply}" in read(site)
    assert "With your changes" not in read(site)

    def check_score_and_evidence():
        assert f"{STRANDING} {reply} &emsp; With your changes: :green-background[**True.**" in read(site)
        assert read(site).count("[claim holds]") == 3
        assert BY_SLUG["stranding"].why in read(site)

    control(site, "Segments").set_value("expandable").run()
    check_score_and_evidence()
    press(site, "Next")
    assert "Make a guess" in read(site)
    press(site, "Previous")
    check_score_and_evidence()
    site.switch_page("pages/oom.py").run().switch_page("pages/lessons.py").run()
    check_score_and_evidence()


def test_a_guess_is_about_the_settings_that_a_link_gave(open_lesson):
    site = open_lesson("stranding", {"stranding.segments": "expandable"})
    assert "“Segments” is set to expandable." in read(site)
    press(site, "True")
    assert "You were right." in read(site)


def test_a_guess_waits_for_a_result_and_the_evidence_outlasts_a_failure(open_lesson, runner):
    jobs = QuickJobsOnly(runner, quick=())
    site = open_lesson("masks", jobs=jobs)
    press(site, "False")
    assert "The answer comes when the experiment has finished." in read(site)
    assert control(site, "Side of the tensors").disabled

    jobs._quick = WeighSnippets
    press(site, "Run again")
    assert "You were right." in read(site)

    jobs._quick = ()
    control(site, "Side of the tensors").set_value(512).run()
    kept = ["You were right.", "takes 4 MiB", "from the last experiment that finished", BY_SLUG["masks"].why]
    assert [text for text in kept if text not in read(site)] == []


def test_only_guesses_count_in_the_tally(open_lesson, runner):
    site = open_lesson("streams", jobs=QuickJobsOnly(runner, quick=()))
    for slug, answer in (("streams", "True"), ("stranding", "False"), ("by-hand", "Just show me")):
        go_to(site, slug)
        press(site, answer)
    assert "The claim holds in 2 of 3 cases." in read(site)
    assert "You " not in read(site)
    go_to(site, LESSONS[-1].slug)
    press(site, "Just show me")
    assert "You guessed 1 of 2 right." in read(site)


def test_a_link_can_turn_guessing_off(open_lesson):
    site = open_lesson("stranding", {"lesson.guess": "off"})
    assert STRANDING in read(site)
    assert "Make a guess" not in read(site)
