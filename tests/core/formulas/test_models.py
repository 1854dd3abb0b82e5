"""Whole models, on seeded random streams."""

import json
import random
from dataclasses import replace

import pytest

from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.law.traces import computed_trace
from dashlab.engine.running.model_jobs import find_law, run_or_predict
from dashlab.features.sizing.engine.fit import find_largest, map_fit
from dashlab.features.sizing.records import Fit, MapFit
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import MIB
from dashlab.records.specs import FindLaw, Record
from dashlab.records.tasks import no_progress
from dashlab.workloads import BUILT_IN
from tests.core.formulas.comparing import prediction, same_either_way

STEPS = 14
# They reach sizes of 1, and pass the thresholds of kernels, such as 3,072 indices for an embedding's backward pass.
WORKLOADS = {
    "transformer": {"batch": "1..9", "seq": "1..900"},
    "decoder": {"batch": "2..9", "prompt": "2..300", "new_tokens": "3"},
    "cnn": {"batch": "2", "height": "17..300", "width": "17..300"},
    "lstm": {"batch": "2..6", "frames": "1..800"},
    "branching": {"batch": "1..64"},
    "reductions": {"batch": "2..90000", "width": "2..900"},
    "matmul_relu": {"batch": "2..500", "rows": "1..48"},
}
BLOCK = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 500}
CONFIGS = {
    "gpt2": (BLOCK, {"batch": "1..9", "seq": "2..1024"}, {"checkpoint": True}),
    "bert": (BLOCK, {"batch": "2..9", "seq": "2..512"}, {"autocast": "bfloat16"}),
    "t5": ({"d_model": 64, "num_layers": 1, "num_heads": 2}, {"seq": "2..512", "decoder_seq": "20"}, {}),
    "llama": (BLOCK, {"batch": "1..3", "seq": "2..4000"}, {"dtype": "bfloat16", "target": "h100"}),
    "resnet": ({"depths": [1, 1], "hidden_sizes": [16, 32]}, {"height": "33..400", "width": "33..400"}, {}),
}


@pytest.mark.parametrize(("name", "train"), [*((name, True) for name in BUILT_IN), ("decoder", False), ("cnn", False)])
def test_a_built_in_workload_has_the_same_trace_with_formulas(name, train):
    run = same_either_way(prediction(name, WORKLOADS[name], STEPS, seed=train, train=train))
    assert run.law.traced_steps < STEPS
    assert run.traced_steps


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.thorough
def test_a_hugging_face_model_has_the_same_trace_with_formulas(kind, tmp_path):
    config, shapes, settings = CONFIGS[kind]
    (path := tmp_path / "config.json").write_text(json.dumps({"model_type": kind} | config))
    assert same_either_way(prediction(path, shapes, STEPS, train=True, **settings)).law.traced_steps < STEPS


def test_batches_with_and_without_padding_take_their_own_paths(tmp_path):
    (path := tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"} | BLOCK))
    rng = random.Random(0)
    sizes = [rng.randrange(16, 400, 8) for _ in range(STEPS)]
    lengths = [[size, size - 3 * (step % 2)] for step, size in enumerate(sizes)]
    stream = ShapeStream({"batch": "2", "seq": "; ".join(map(str, sizes))}, lengths=lengths)
    run = same_either_way(Record(str(path), stream, predict=True, dtype="bfloat16"))
    assert run.law.traced_steps < STEPS
    assert len({len(form.calls) for form in run.law.later_steps}) == 2


def test_a_law_for_sliders_holds_at_shapes_that_nobody_named():
    spec = prediction("transformer", {"batch": "4", "seq": "128"}, train=True, dtype="bfloat16")
    outlines = Outlines(find_law(FindLaw(spec, {"batch": (1, 64), "seq": (1, 4096)}), no_progress).law)
    for seed in range(3):
        other = prediction("transformer", {"batch": "1..3", "seq": "9..4096"}, 4, seed, train=True, dtype="bfloat16")
        truth = run_or_predict(other, no_progress).trace
        computed = computed_trace(outlines, truth.shapes)
        assert (computed.size.tolist(), computed.death.tolist()) == (truth.size.tolist(), truth.death.tolist())


@pytest.mark.thorough
def test_fit_and_its_map_are_the_same_with_formulas():
    computed = prediction("transformer", {"seq": "32..300"}, 6, train=True, options={"layers": "1"})
    choice, grid = AllocatorChoice(capacity_bytes=200 * MIB), {"batch": [2, 4, 8], "seq": [32, 64, 128]}
    answers = [
        (
            find_largest(Fit(run, "batch", choice), no_progress),
            map_fit(MapFit(run, grid, AllocatorChoice()), no_progress),
        )
        for run in (computed, replace(computed, trace_every_step=True))
    ]
    assert answers[0] == answers[1]
    assert answers[0][0].largest > 1
