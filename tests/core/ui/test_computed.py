"""A prediction that the server works out from a law, until the job behind it has checked it."""

import pytest

from dashlab.records.cards import CARDS
from dashlab.records.specs import Describe, FindLaw, FollowUp, Record
from dashlab.ui.session import behind
from tests.support.site import BLANK, QuickJobsOnly, control, open_site, said


@pytest.fixture
def start(runner, monkeypatch, tmp_path):
    """Opens the overview of a prediction, once the search for its law has ended."""
    jobs = QuickJobsOnly(runner, Describe | Record | FindLaw)

    def be_still(site, name):
        """As the browser's asking does, which AppTest lacks."""
        with monkeypatch.context() as patch:
            patch.setattr(behind, "STILL_SECONDS", -1)
            site.run().session_state[f"slot:{name}"].job.finished.wait()
        return site.run()

    def open_model(path):
        monkeypatch.setenv("DASHLAB_OPEN", path)
        site = open_site(jobs, monkeypatch, tmp_path, page=BLANK)
        control(site, "Run on").set_value("predicted").run()
        control(site, "Card").set_value("h100").run()
        site.switch_page("pages/overview.py").run()
        assert "finding this model's formulas" in said(site)
        be_still(site, "law")
        jobs.asked.clear()
        return site, jobs.asked, be_still

    return open_model


def figures(site):
    return [metric.value for metric in site.metric]


def test_a_change_needs_no_job_and_the_job_behind_it_gives_the_same(start, model_file):
    site, asked, be_still = start(model_file("return self.linear(x).repeat(1, 2**23)"))
    before = figures(site)
    site.select_slider[0].set_value(40).run()
    assert figures(site) != before
    control(site, "How rows varies").set_value("range").run()
    site.select_slider[0].set_range(8, 64).run()
    control(site, "Capacity").set_value("rtx-3060").run()
    computed = figures(site), site.markdown[0].value
    assert "Predicted, unchecked" in said(site)
    assert "Out of memory in step" in said(site)
    assert asked == []

    control(site, "Pin").click().run()
    be_still(site, "run")
    assert "Predicted, unchecked" not in said(site)
    assert (figures(site), site.markdown[0].value) == computed
    assert site.session_state.pinned.run.traced_steps
    assert asked[0].choice.capacity_bytes == CARDS["rtx-3060"].capacity_bytes
    assert {job.of == asked[0] for job in asked if isinstance(job, FollowUp)} == {True}


def test_a_run_that_is_too_long_for_the_server_goes_to_the_job(start, model_file, monkeypatch):
    monkeypatch.setattr("dashlab.ui.session.laws._MOST_EVENTS", 100)
    site, asked, _ = start(model_file())
    control(site, "Steps").set_value(200).run()
    assert "Predicted, unchecked" not in said(site)
    assert asked[0].stream.steps == 200


def test_a_model_with_no_law_says_so_and_is_traced(start, model_file):
    site, asked, _ = start(model_file("kept.append(x + 1); return x", top="kept = []"))
    assert "No formulas" in said(site)
    site.select_slider[0].set_value(40).run()
    assert asked[0].stream.dimensions == {"rows": "40"}
