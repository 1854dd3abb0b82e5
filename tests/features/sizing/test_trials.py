"""The trials of `shapes`: what they find, and what bounds them."""

import json
from contextlib import nullcontext

from dashlab.engine.running import shape_trials
from dashlab.features.sizing import cli as sizing_cli
from dashlab.features.sizing.analysis.jobs import trials_job
from dashlab.features.sizing.analysis.sentences import trials_sentence
from dashlab.features.sizing.engine.trials import try_shapes
from dashlab.features.sizing.records import TryShapes
from dashlab.records.errors import InputError
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.records.tasks import no_progress

IS_REAL = "x.is_cpu"


def tried(model, rows):
    return try_shapes(trials_job(Record(model, ShapeStream({"rows": rows})), {}), no_progress)


def test_the_shapes_that_fail_are_reported(cli, model_file):
    output = cli("shapes", model_file("return x.view(2, -1, 8)"), "--shape", "rows=2,4,10", "--json")[1]
    trials = json.loads(output)["trials"]
    assert [trial["which"] for trial in trials if trial["error"]] == ["odd"]
    assert [trial["provenance"] for trial in trials] == ["measured on CPU"] * 4


def test_the_formulas_are_printed_before_the_trials_begin(cli, model_file, monkeypatch):
    def finish(job, use_cache, finish=sizing_cli.finish):
        if isinstance(job, TryShapes):
            raise InputError("No trials.")
        return finish(job, use_cache)

    monkeypatch.setattr(sizing_cli, "finish", finish)
    _, output, errors = cli("shapes", model_file())
    assert "[rows, 8]" in output
    assert "No trials." in errors


def test_a_model_with_large_weights_is_only_predicted(model_file):
    large = "def __init__(self): super().__init__(); self.table = torch.nn.Embedding(2**26, 8)"
    trials = tried(model_file(f"assert not {IS_REAL}; return x.view(2, -1, 8)\n    {large}"), "2,4,10")
    assert {trial.provenance for trial in trials} == {"predicted"}
    assert "weights take 2,048 MiB" in trials[0].reason
    assert trials_sentence(trials).startswith("In prediction it fails at an odd shape, rows=7. In prediction it runs")


def test_real_trials_end_when_their_time_is_up(model_file, monkeypatch):
    monkeypatch.setattr(shape_trials, "_MOST_SECONDS", 200)  # the model itself rings the alarm
    trials = tried(
        model_file(f"{IS_REAL} and len(x) == 7 and signal.raise_signal(signal.SIGALRM); return x", "import signal"),
        "2,4,10",
    )
    assert [trial.provenance for trial in trials] == ["measured on CPU"] * 2 + ["predicted"] * 2
    assert "ran out" in trials[-1].reason


def test_a_shape_that_was_neither_run_nor_predicted_is_not_said_to_run(model_file, monkeypatch):
    monkeypatch.setattr(shape_trials, "_MOST_SECONDS", -1)
    monkeypatch.setattr(shape_trials, "_time_limit", nullcontext)
    monkeypatch.setattr(shape_trials, "_MOST_WEIGHT_BYTES", 0)
    trials = tried(model_file("return self.linear(x)"), "2,4,10")
    assert {trial.provenance for trial in trials} == {"skipped"}
    assert trials_sentence(trials).startswith("It was not tried at")
