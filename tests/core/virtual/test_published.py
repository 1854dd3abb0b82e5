"""The accuracy benchmark leaves no published figure out in silence, and its quickest rows hold."""

import pytest

from benchmarks import accuracy
from benchmarks.workloads import LEFT_OUT, PRINTED_AS, REBUILT, SCRIPTS
from tests.support.places import ROOT, need


@pytest.fixture(scope="module")
def points():
    need(accuracy.PUBLISHED.exists(), "the published figures are in ../shared")
    return accuracy.published_points()


def test_every_published_workload_is_rebuilt_or_left_out_and_the_docs_give_each(points):
    assert sorted([*REBUILT, *LEFT_OUT]) == sorted(points)
    page = (ROOT / "docs" / "accuracy.md").read_text()
    assert [name for name in points if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", REBUILT)
def test_a_script_prints_every_figure_of_the_allocator_that_its_source_gives(points, name):
    script = (SCRIPTS / REBUILT[name].command.split()[0]).read_text()
    quantities = [figure["quantity"] for figure in points[name]["measured"] if "NVML" not in figure["quantity"]]
    assert quantities
    assert [quantity for quantity in quantities if f'print("{PRINTED_AS[quantity]}:"' not in script] == []


def test_a_forward_pass_of_llama_has_the_peaks_of_a_real_a100(points):
    name = "optimum-llama2-forward-b32"
    errors = {each.quantity: each.error_percent for each in accuracy.against_a_gpu(name, points[name])}
    assert errors == pytest.approx({"peak allocated": 0, "peak reserved": 0}, abs=0.1)


@pytest.mark.parametrize(("predicted", "met"), [((100.5, 99.2, 150), True), ((100.5, 98, 150), False)])
def test_the_target_is_for_the_median_of_the_errors_of_either_sign(predicted, met):
    comparisons = [accuracy.Comparison("a", "peak allocated", mib, 100) for mib in predicted]
    assert accuracy.medians_are_met(comparisons) is met
