"""A law's terms, curves and cells, against sizes worked out by hand and against steps that were traced."""

import json
from dataclasses import replace

import plotly.graph_objects as go
import pytest

from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.terms.polynomials import Polynomials
from dashlab.analysis.usage import floor_bytes
from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.running.stepper import open_model
from dashlab.features.sizing.analysis.fit_cells import cell_of, computed_cell
from dashlab.features.sizing.analysis.fit_grid import Reach, map_sizes
from dashlab.features.sizing.analysis.reading import read_law
from dashlab.features.sizing.charts import law_curve
from dashlab.jobs.law import law_job
from dashlab.records.law import Formula, Law
from dashlab.records.models.info import ModelInfo, Setup
from dashlab.records.models.spans import round_sizes, usual_spans
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeColumns, ShapeStream
from dashlab.records.specs import Describe, Record

SCORES = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(2**20))
    def forward(self, x):
        scores = x[:, :, :1] + x[:, None, :, 0]
        if x.shape[1] > 700:
            return scores, x * 2
        return scores
def build(): return Model()
def inputs(batch=4, seq=128): return torch.ones(batch, seq, 64)
"""
LLAMA = ModelInfo("", [], {"batch": 1, "seq": 128}, False, {}, [], Setup(), False, {"seq": 131072})


def test_the_command_gives_each_term_with_its_line_and_the_models_branch(cli, tmp_path):
    (path := tmp_path / "scores.py").write_text(SCORES)
    found = json.loads(cli("law", path, "--shape", "seq=1000", "--target", "t4", "--json")[1])
    terms = {tuple(term["powers"].items()): term for term in found["peak"]["terms"]}
    square, linear = terms.pop((("batch", 1), ("seq", 2))), terms.pop((("batch", 1), ("seq", 1)))
    assert (square["factor_bytes"], linear["factor_bytes"], terms) == (4, 2 * 64 * 4, {})
    assert square["lines"][0]["name"].startswith("scores.py:7")
    assert found["peak"]["fixed"] == [{"name": "weights", "bytes": 4 * 2**20}]
    short, long = (path for path in found["curves"][1]["paths"] if path["is_covered"])
    assert 690 < short["last"] <= 700 < long["first"] < 710  # the law may leave out the sizes beside a branch

    text = cli("law", path, "--shape", "seq=1000", "--target", "t4")[1]
    assert "4 MiB of weights" in text
    assert "512 B for each token" in text
    assert "batch × seq² grows faster than linearly, and is 15.3 MiB. It comes from scores.py:7" in text
    assert "to 2,048 (first differs at scores.py:9)" in text
    brief = cli("run", path, "--predict", "--shape", "seq=800..1000")[1]  # whose law knows only its own batch
    assert "The peak holds 4 MiB of weights, whatever the seq is. It also holds 16 B × seq² and 2 KiB × seq." in brief
    assert "has no dimension 'rows'" in cli("law", path, "--shape", "rows=2")[2]


def test_sums_curves_and_cells_agree_with_traces(runner):
    run = Record("transformer", options={"layers": "1"}, predict=True, train=True)
    job = law_job(run, runner.submit(Describe(run.model)).result())
    outlines, predictor = Outlines(runner.submit(job).result().law), Predictor(open_model(run)[0], run)
    reading = read_law(outlines, run, job.spans)

    def traced(shape):
        return predictor.predict([shape, shape]).trace

    own = traced(reading.shape)
    assert reading.peak.bytes_at(reading.shape) == pytest.approx(floor_bytes(own), abs=8)
    choice = AllocatorChoice(alloc_conf="expandable_segments:True")
    assert computed_cell(outlines, run, reading.shape, choice) == cell_of(reading.shape, own, choice)

    curve = reading.curves[1]
    go.Figure(law_curve(curve, reading.shape[curve.dimension], 2**30).to_dict())  # which validates every property
    assert {stretch.sum.phase for stretch in curve.stretches} == {"optimizer", "backward"}
    for stretch in curve.stretches:
        shape = reading.shape | {curve.dimension: stretch.first}  # the far end from where its sum was made
        peak_bytes = floor_bytes(traced(shape))
        assert curve.peak_requested_bytes[curve.sizes.index(stretch.first)] == peak_bytes
        assert stretch.sum.bytes_at(shape) == pytest.approx(peak_bytes, rel=0.01)


def test_a_round_up_and_a_division_become_polynomials():
    formulas = [
        *(Formula("dimension", 0), Formula("dimension", 1), Formula("number", 127), Formula("number", 128)),
        *(Formula("add", 1, 2), Formula("floordiv", 4, 3), Formula("mul", 5, 3)),  # seq, rounded up to 128
        *(Formula("mul", 0, 4), Formula("floordiv", 7, 4)),  # batch * (seq + 127) // (seq + 127)
        Formula("max", 0, 3),
    ]
    law = Law(None, "", ["batch", "seq"], formulas, [], [], [], [], [], 0)
    made = Polynomials(law, ShapeColumns.of([{"batch": 3, "seq": 1000}])).of([6, 8, 9])
    assert [made[6], made[8], made[9]] == [{(0, 1): 1, (0, 0): 24}, {(1, 0): 1}, {(0, 0): 128}]


def test_spans_reach_what_the_model_states_and_keep_to_its_limits():
    assert usual_spans(LLAMA, {}) == {"batch": (1, 1024), "seq": (1, 131072)}
    assert usual_spans(replace(LLAMA, ranges={"batch": (1, 6), "seq": (2, 510)}), {}) == {
        "batch": (1, 6),
        "seq": (2, 510),
    }
    longer = Record("config.json", ShapeStream({"batch": "8..1500", "seq": "9"}))
    assert law_job(longer, LLAMA).spans == {"batch": (1, 2048), "seq": (1, 131072)}
    assert round_sizes((3, 50), 2) == [3, 4, 6, 8, 12, 16, 24, 32, 48, 50]


@pytest.mark.parametrize("largest", [0, 3, 200, 70_000])
def test_the_usual_map_crosses_the_cards_limit_and_holds_the_users_shape(largest):
    sizes = map_sizes(
        LLAMA, usual_spans(LLAMA, {}), LLAMA.dimensions, {"batch": None, "seq": None}, Reach(largest, False)
    )
    assert sizes["batch"][0] == 1
    assert largest < sizes["batch"][-1] <= max(32, 4 * largest)
    assert 128 in sizes["seq"]
    assert min(131072, 128 * largest) <= sizes["seq"][-1] <= 131072
    assert max(map(len, sizes.values())) <= 8
