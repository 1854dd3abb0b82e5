"""The lessons on a full-size model, against arithmetic on its published sizes."""

import re
from dataclasses import replace

import pytest

from dashlab.features.lessons.analysis.training_step import training_step
from dashlab.features.lessons.content.common import TRANSFORMER
from dashlab.features.lessons.content.real_model import steps_by_length
from dashlab.features.lessons.content.topics import peak
from dashlab.records.shapes import ShapeStream
from dashlab.records.sizes import GIB, MIB
from dashlab.records.trace import Category
from tests.support.lessons import Experiment

LAYERS, WIDTH, FEED_FORWARD, KV_WIDTH, WORDS = 16, 2048, 8192, 8 * 64, 128_256
# The inputs and outputs of q, k, v, o, gate, up and down.
LINEARS = [(WIDTH, WIDTH), (WIDTH, KV_WIDTH)] * 2 + [(WIDTH, FEED_FORWARD)] * 2 + [(FEED_FORWARD, WIDTH)]
WEIGHT_BYTES = 2 * (WORDS * WIDTH + LAYERS * sum(inputs * outputs for inputs, outputs in LINEARS))


def sizes_in(text):
    found = re.findall(r"([\d.,]+) ([MG])iB", text)
    return [float(number.replace(",", "")) * {"M": MIB, "G": GIB}[unit] for number, unit in found]


def about(size):
    """Figures are shown to three digits."""
    return pytest.approx(size, rel=0.01)


def test_a_short_text_peaks_in_the_update_and_a_long_one_in_the_loss(runner):
    tried = Experiment(runner, "peak")
    short, middle, long = (case.text for case in tried.result.cases)
    for text, tokens in ((short, 256), (middle, 1024)):
        # Weights, gradients, two moments and the update's scratch space, beside the output's logits.
        assert sizes_in(text)[0] == about(5 * WEIGHT_BYTES + 2 * tokens * WORDS)
        assert "in the optimizer's update" in text
    assert "at the start of the backward pass" in long
    assert tried.result.verdict == "False"

    total, logits = sizes_in(tried.result.sentence)
    assert logits == about(4096 * WORDS * (2 + 3 * 4))  # in bfloat16, then the log-softmax and two gradients in float32
    assert total - sizes_in(long)[1] == pytest.approx(4096 * WORDS * 4, abs=0.1 * GIB)
    (figure,) = tried.result.charts.values()
    assert max(sum(area.y for area in figure.data)) * GIB == about(total)

    sentence = Experiment(runner, "peak", tokens=256).result.sentence
    assert "Scratch space" in sentence
    assert sizes_in(sentence)[1] == about(WEIGHT_BYTES)


def test_the_peaks_verdict_and_its_remedys_effect_follow_the_trace(runner, monkeypatch):
    tried = Experiment(runner, "peak")
    run = tried.jobs[0].result()
    steps = steps_by_length(run)
    early = {length: replace(step, peak_moment=step.phases["forward"][-1]) for length, step in steps.items()}
    tried.settings["remedy"] = peak.CHUNKED
    monkeypatch.setattr(peak, "steps_by_length", lambda given: given)
    assert "hardly changes it" in tried.had(steps, steps).sentence
    helped = tried.had(steps, early)
    assert (helped.verdict, "at the end of the forward pass" in helped.sentence) == ("True", True)
    assert sizes_in(helped.sentence) == [about(each[4096].peak_bytes) for each in (early, steps)]


def test_an_update_that_allocates_nothing_begins_with_all_the_gradients(runner):
    stream = ShapeStream({"batch": "1", "seq": "32,32"}, 2)
    run = runner.submit(replace(TRANSFORMER, stream=stream, train=True, predict=True, optimizer="adamw-fused")).result()
    step = training_step(run, 1, vocabulary=1000)
    gradients = step.held[Category.GRADIENTS][step.phases["optimizer"]]
    assert gradients[0] == step.most(Category.GRADIENTS) == about(step.most(Category.WEIGHTS))
    assert gradients[-1] == 0


def test_lora_saves_gradients_and_state_but_not_activations(runner):
    tried = Experiment(runner, "lora")
    full, adapters, activations_before, activations_after = sizes_in(tried.result.sentence)
    assert full == about(3 * WEIGHT_BYTES)
    assert adapters == about(3 * 4 * 16 * LAYERS * sum(map(sum, LINEARS)))  # in float32, at rank 16
    float32_inputs = 4 * 4096 * LAYERS * sum(inputs for inputs, _ in LINEARS)
    assert 0.5 * float32_inputs < activations_after - activations_before < float32_inputs  # some others are not kept

    peaks = [sizes_in(case.text) for case in tried.result.cases]
    assert tried.result.tests == [2 * lora <= plain for lora, plain in peaks] == [True, False, False]
    plain, lora = (job.result() for job in tried.jobs)
    assert (tried.result.verdict, tried.had(plain, plain).verdict) == ("It depends", "False")
    assert "stay at about" in tried.had(lora, lora).sentence


def test_a_growing_cache_reserves_a_new_set_of_segments_every_few_tokens(runner):
    tried = Experiment(runner, "kv-cache")
    (reserved, used), expandable, static = (sizes_in(case.text) for case in tried.result.cases)
    tensors, token_bytes, longest = 2 * LAYERS, 256 * KV_WIDTH * 2, 32 + 512
    cache_bytes = tensors * token_bytes * longest
    assert WEIGHT_BYTES + cache_bytes < used < WEIGHT_BYTES + cache_bytes + GIB
    assert [expandable[1], static[1]] == [about(used)] * 2

    # The prompts' feed-forward tensors left segments that hold this many tokens. Later ones grow by 2 MiB at a time.
    held = 256 * 32 * FEED_FORWARD * 2 // token_bytes
    later_sets = (longest - held) * token_bytes // (2 * MIB)
    assert later_sets * tensors * held * token_bytes < reserved - used < (later_sets + 2) * cache_bytes
    assert f"{reserved / used:.1f} times" in tried.result.sentence
    assert (tried.result.tests, tried.result.verdict) == ([False, True], "It depends")

    found = tried.jobs[0].result()
    tight = [replace(cache, peak_reserved_bytes=int(1.1 * cache.peak_allocated_bytes)) for cache in found.caches]
    result = tried.had(replace(found, caches=tight))
    assert (result.verdict, "10% more than" in result.sentence) == ("True", True)
