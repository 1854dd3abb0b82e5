"""`--steps all`, and the row of the log that each step came from."""

import json
import random

import msgspec
import pytest

from dashlab.analysis.law import runs
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.logged_stream import sampled
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.whole import runs as whole_runs
from dashlab.cli import flags
from dashlab.features.diagnosis.analysis.advice import advise
from dashlab.formats.run_writer import save_run
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ORDERS, ShapeColumns, ShapeStream
from dashlab.records.specs import Record

LENGTHS = [7 * row % 101 + 1 for row in range(100)]


def stream_of(*words):
    parser = flags.Parser()
    flags.add_model(parser)
    return flags.model_spec(parser.parse_args(["transformer", *map(str, words)]), predicts_whole_logs=True).stream


@pytest.fixture
def log(tmp_path):
    """Its third row of data holds no length."""
    cells = [*LENGTHS[:2], "n/a", *LENGTHS[2:]]
    (tmp_path / "log.csv").write_text("id,tokens\n" + "".join(f"r{n},{cell}\n" for n, cell in enumerate(cells)))
    return f"--shape=seq=@{tmp_path / 'log.csv'}:tokens"


@pytest.mark.parametrize(
    ("words", "steps", "may_be_sampled"),
    [
        ([], 30, False),
        (["--steps", "all"], 100, False),
        (["--predict"], 100, True),
        (["--predict", "--steps", "ALL"], 100, False),
        (["--predict", "--steps", 12], 12, False),
        (["--predict", "--trace-every-step"], 30, False),
        (["--predict", "--shape", "batch=1,2,3"], 3, False),
    ],
)
def test_a_prediction_takes_every_row_by_default(log, words, steps, may_be_sampled):
    stream = stream_of(log, *words)
    assert (len(stream.shapes()), stream.may_be_sampled) == (steps, may_be_sampled)
    assert any("samples" in note for note in stream.notes) == (steps < 100)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("steps", ["all", 9, 250])
def test_each_step_knows_its_row_of_the_log(log, order, steps):
    stream = stream_of(log, "--steps", steps, "--order", order)
    stream = msgspec.json.decode(msgspec.json.encode(stream), type=ShapeStream)  # as a worker gets it
    rows = stream.log_rows().tolist()
    assert [shape["seq"] for shape in stream.shapes()] == [LENGTHS[row - 1 - (row > 3)] for row in rows]
    assert steps != "all" or sorted(rows) == [1, 2, *range(4, 102)]


def test_the_default_falls_back_on_the_usual_sample_and_says_why(log):
    fallen, usual = sampled(stream_of(log, "--predict"), "It is odd."), stream_of(log)
    assert (fallen.shapes(), fallen.log_rows().tolist()) == (usual.shapes(), usual.log_rows().tolist())
    assert fallen.notes == [*usual.notes[:-1], f"{usual.notes[-1]} It is odd."]


def test_all_steps_need_a_log_or_a_list(log):
    assert stream_of("--shape", "seq=5,6,7", "--steps", "all").count_steps() == 3
    with pytest.raises(InputError, match="have neither"):
        stream_of("--shape", "seq=5..70", "--steps", "all")
    with pytest.raises(InputError, match="They have 2 and 100 sizes"):
        stream_of(log, "--shape", "batch=1,2", "--steps", "all")


def test_only_steps_that_are_taken_one_by_one_are_limited(log, monkeypatch, cli):
    monkeypatch.setenv("DASHLAB_MAX_STEPS", "50")
    assert stream_of(log, "--steps", "all").columns().sizes["seq"].tolist() == LENGTHS
    assert "Too many steps (100)" in cli("run", "transformer", log, "--steps", "all")[2]


def test_columns_tell_full_batches_from_padded_ones_as_single_shapes_do():
    rng = random.Random(0)
    lengths = [[rng.randint(1, 3) for _ in range(rng.randint(1, 3))] for _ in range(300)]
    sizes = {"batch": [len(batch) for batch in lengths], "seq": [rng.randint(max(batch), 3) for batch in lengths]}
    stream = ShapeStream({name: ",".join(map(str, own)) for name, own in sizes.items()}, lengths=lengths)
    assert stream.columns().padding.tolist() == ShapeColumns.of(stream.shapes()).padding.tolist()


def test_a_real_run_names_the_row_that_fails_and_shows_any_step(cli, tmp_path):
    (log := tmp_path / "log.txt").write_text("\n".join(["8"] * 56 + ["4000"] + ["8"] * 43))
    (model := tmp_path / "wide.py").write_text(
        "import torch\ndef build(): return torch.nn.Linear(4, 2048)\ndef inputs(rows=8): return torch.ones(rows, 4)\n"
    )
    words = ["--shape", f"rows=@{log}", "--steps", 5, "--capacity", "24MiB", "--show-step", 2, "--json"]
    found = json.loads(cli("run", model, *words)[1])
    assert (found["failure"]["step"], found["failure"]["row"]) == (3, 57)
    shown = found["shown_step"]
    assert (shown["row"], shown["holders"]["requested_bytes"]) == (31, found["step_peaks"][1]["peak_requested_bytes"])


def test_a_real_model_gives_the_same_answers_with_few_steps_kept_as_with_every_step_traced(cli, tmp_path, monkeypatch):
    (log := tmp_path / "log.txt").write_text("\n".join(str(9 * length) for length in LENGTHS[5:21]))
    model = ["transformer", "--option=layers=1", "--train", "--predict", f"--shape=seq=@{log}", "--steps=all"]
    words = [*model, "--capacity=150MiB", "--json"]
    traced = json.loads(cli("run", *words, "--trace-every-step", "-o", tmp_path / "traced.zip")[1])
    assert cli("run", *words, "-o", tmp_path / "computed.zip")[0] == 0
    computed = open_file(tmp_path / "computed.zip", "computed.zip")
    monkeypatch.setattr(runs, "MOST_STEPS", 1)
    monkeypatch.setattr(whole_runs, "SPARE_EVENTS", 0)
    spec = Record("transformer", stream_of(*model[1:]), {"layers": "1"}, train=True, predict=True)
    kept = runs.computed_run(Outlines(computed.law), spec, computed.own_choice)
    assert len(kept.trace.shapes) < 16
    save_run(kept, tmp_path / "kept.zip")
    found = json.loads(cli("inspect", tmp_path / "kept.zip", "--json")[1])
    assert (found["provenance"].pop("formulas"), traced["provenance"].pop("formulas")) == (True, False)
    assert found == traced
    assert found["failure"]["row"] > 1
    assert advise(kept, AllocatorChoice()) == advise(open_file(tmp_path / "traced.zip", ""), AllocatorChoice())
