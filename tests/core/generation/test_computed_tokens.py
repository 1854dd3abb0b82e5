"""Tokens that are computed from formulas must be those that a trace gives."""

from dataclasses import replace

import numpy as np
import pytest

from dashlab.analysis.logged_stream import quick_sample, with_whole_logs
from dashlab.engine.formulas.finder import LawFinder
from dashlab.engine.generation.tokens import TokenTracer
from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.formats.logs.lengths import LogFile
from dashlab.formats.run_reader import load_run
from dashlab.formats.run_writer import save_run
from dashlab.records.shapes import ShapeStream
from dashlab.records.tasks import no_progress
from tests.core.formulas.comparing import same_either_way
from tests.support.language_models import config_file, generation


@pytest.mark.parametrize(
    ("family", "cache"), [("mistral", "growing"), ("mistral", "static"), ("bart", "growing"), ("mamba", "growing")]
)
@pytest.mark.thorough
def test_one_request(tmp_path, family, cache):
    """Mistral's window fills up on the way."""
    spec = generation(config_file(tmp_path, family), {"batch": 2, "seq": 5, "new_tokens": 20}, cache=cache)
    assert same_either_way(spec).computed_tokens == 17


def test_padded_requests_with_a_static_cache_that_never_shrinks(tmp_path):
    shapes = {"batch": "2", "seq": "9;4;3", "new_tokens": "12;2;10"}
    stream = ShapeStream(shapes, lengths=[[9, 5], [4, 4], [2, 3]])
    found = same_either_way(generation(config_file(tmp_path, "llama"), stream, cache="static"))
    assert found.computed_tokens == 9 + 7
    save_run(found, tmp_path / "run.dashlab")
    assert load_run(tmp_path / "run.dashlab").computed_tokens == 16


def test_a_model_that_changes_as_it_generates_is_traced(tmp_path):
    growing_table = {"max_position_embeddings": 8, "rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}
    spec = generation(config_file(tmp_path, "llama", **growing_table), {"seq": 8, "new_tokens": 10})
    found, truth = (run_or_predict(replace(spec, trace_every_step=flag), no_progress) for flag in (False, True))
    assert not found.computed_tokens
    assert any("Every token was traced" in warning for warning in found.warnings)
    np.testing.assert_array_equal(found.trace.size, truth.trace.size)


def test_formulas_that_a_trace_of_the_peak_contradicts_are_dropped(tmp_path, monkeypatch):
    checked, trace = [], TokenTracer.trace
    monkeypatch.setattr(TokenTracer, "trace", lambda *args: (trace(*args)[0] + 1, trace(*args)[1]))
    check = LawFinder.check
    monkeypatch.setattr(LawFinder, "check", lambda *args, **named: (checked.append(args[2]), check(*args, **named)))
    spec = generation(config_file(tmp_path, "llama"), {"batch": 64, "seq": 1, "new_tokens": 12})
    found = run_or_predict(spec, no_progress)
    assert checked == [{"length": 12}]
    assert not found.computed_tokens
    assert any("differed from what the formulas gave" in warning for warning in found.warnings)


def logged_stream(folder, rows):
    (path := folder / "log.csv").write_text("".join(f"{a},{b}\n" for a, b in [("prompt", "answer"), *rows]))
    columns = {"seq": "prompt", "new_tokens": "answer"}
    stream = ShapeStream({name: f"@log.csv:{column}" for name, column in columns.items()})
    return with_whole_logs(stream, [(list(columns), LogFile(path).read_for(columns))], is_default=True)


def test_a_sample_of_a_log_has_its_largest_requests(tmp_path):
    rows = [(10 + row % 7, 5) for row in range(1000)]
    rows[3], rows[500], rows[998] = (900, 1), (2, 40), (890, 30)
    sample = quick_sample(logged_stream(tmp_path, rows), "new_tokens", lambda tokens: tokens.sum() <= 100)
    assert sample.count_steps() == 8
    assert {4, 501, 999} < set(sample.log_rows().tolist())
    assert [tuple(shape.values()) for shape in sample.shapes()] == [rows[row - 1] for row in sample.log_rows()]
    assert "samples 8 of the log's 1,000 rows" in sample.notes[-1]


def test_a_sampled_run_says_so_in_its_title(tmp_path, monkeypatch):
    monkeypatch.setattr("dashlab.engine.generation.streams._QUICK_EVENTS", 1)
    stream = logged_stream(tmp_path, [(3, 2)] * 40 + [(6, 3)])
    found = run_or_predict(generation(config_file(tmp_path, "llama"), stream), no_progress)
    assert found.source.traits[-1] == "a sample of 1 of 41 requests"
    assert found.trace.log_rows.tolist() == [41]
