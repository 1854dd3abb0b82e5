"""What `--generate` runs, and what it refuses."""

from dataclasses import replace
from pathlib import Path

import pytest

from dashlab.analysis.usage import allocated_over_time, total_over_time
from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.records.errors import InputError
from dashlab.records.tasks import no_progress
from dashlab.records.trace import Category
from tests.support.language_models import config_file, generation

SCRIPTS = Path(__file__).parents[2] / "data" / "scripts" / "generation"
# The peaks of allocated and reserved bytes of generate.py there, on a stand-in for CUDA with torch 2.13 and sm80.
ON_THE_STAND_IN = {
    "llama.json growing 64 8 200": (92_532_736, 159_383_552),
    "llama.json static 64 8 200": (82_764_288, 96_468_992),
    "llama.json static 32 40,100,20 150,20,30": (82_227_712, 102_760_448),
    "mistral.json growing 64 8 60": (27_674_112, 39_845_888),
    "t5.json growing 64 24 64": (41_266_688, 60_817_408),
}


def run(spec):
    return run_or_predict(spec, no_progress)


def cached_bytes(trace):
    """Over time."""
    return total_over_time(trace.size * (trace.category == Category.KV_CACHE), trace.birth, trace.death, trace.events)


@pytest.mark.parametrize("arguments", ON_THE_STAND_IN)
def test_it_agrees_with_an_ordinary_script(arguments):
    config, cache, *sizes = arguments.split()
    shapes = dict(zip(["batch", "seq", "new_tokens"], (text.replace(",", ";") for text in sizes), strict=True))
    found = run(generation(SCRIPTS / config, shapes, cache=cache, target="a100-80gb"))
    allocated, reserved = ON_THE_STAND_IN[arguments]
    assert found.computed_tokens
    assert allocated_over_time(found.trace, found.placement).max() == pytest.approx(allocated, rel=0.01)
    assert found.placement.driver.change.cumsum().max() == pytest.approx(reserved, rel=0.05)


@pytest.mark.parametrize("predict", [True, False])
def test_a_static_cache_holds_the_prompt_and_all_new_tokens_but_the_last(tmp_path, predict):
    shapes = {"batch": 3, "seq": 5, "new_tokens": 4}
    found = run(generation(config_file(tmp_path, "llama"), shapes, cache="static", predict=predict))
    keys_and_values = 2 * 3 * (5 + 4 - 1) * 2 * 16 * 2
    assert cached_bytes(found.trace).max() == pytest.approx(keys_and_values, abs=128)  # and a few positions


def test_a_model_file_generates_from_its_own_inputs(tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "import torch, transformers\n"
        "def build():\n"
        f"    config = transformers.AutoConfig.from_pretrained({config_file(tmp_path, 'llama')!r})\n"
        "    return transformers.AutoModelForCausalLM.from_config(config)\n"
        "def inputs(rows=2, words=6):\n"
        "    return torch.randint(500, (rows, words))\n"
    )
    found = run(generation(file, {"new_tokens": 20}))
    assert found.trace.shapes == [{"rows": 2, "words": 6, "new_tokens": 20}]
    assert found.trace.size[found.trace.category == Category.KV_CACHE].max() == 2 * (6 + 19) * 2 * 16 * 2


def test_the_built_in_decoder_takes_the_chosen_cache():
    growing, static = (run(generation("decoder", {"new_tokens": 3}, cache=cache)) for cache in ("growing", "static"))
    assert [int((each.trace.category == Category.KV_CACHE).sum()) for each in (growing, static)] == [6, 2]


def test_one_forward_pass_says_that_generating_keeps_fewer_logits(tmp_path):
    spec = generation(config_file(tmp_path, "llama"), {"seq": 4}, generate=False)
    assert any("logits of every position" in warning for warning in run(spec).warnings)
    assert not any("logits" in warning for warning in run(replace(spec, train=True)).warnings)


def test_learned_positions_limit_the_prompt_and_the_new_tokens_together(tmp_path):
    model = config_file(tmp_path, "gpt2")
    assert not run(generation(model, {"seq": 20, "new_tokens": 13})).source.error
    with pytest.raises(InputError, match="32 learned positions"):
        run(generation(model, {"seq": 20, "new_tokens": 14}))


@pytest.mark.parametrize(
    ("family", "shapes", "settings", "words"),
    [
        ("bert", {}, {}, "can generate"),
        ("llama", {}, {"train": True}, "both train"),
        ("llama", {}, {"compile": "static"}, "cannot be compiled"),
        ("llama", {"new_tokens": 10**6}, {}, "DASHLAB_MAX_EVENTS"),
    ],
)
def test_refusals(tmp_path, family, shapes, settings, words):
    with pytest.raises(InputError, match=words):
        run(generation(config_file(tmp_path, family), shapes, **settings))
