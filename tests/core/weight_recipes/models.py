"""Small models for the tests of recipes, and what a run or a built module says about them."""

import json

from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.engine.running.stepper import Stepper, open_model
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.records.tasks import no_progress
from dashlab.records.trace import Category

WIDTH, HIDDEN, VOCABULARY = 128, 256, 300
LAYERS = {"num_hidden_layers": 1, "hidden_size": WIDTH, "num_attention_heads": 2, "intermediate_size": HIDDEN}
LLAMA = LAYERS | {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": VOCABULARY}
MIXTRAL = LLAMA | {
    "model_type": "mixtral",
    "architectures": ["MixtralForCausalLM"],
    "num_local_experts": 4,
    "num_key_value_heads": 2,
}
ATTENTION, MLP = 4 * WIDTH * WIDTH, 3 * WIDTH * HIDDEN  # the numbers in Llama's linear layers
OTHERS = 2 * VOCABULARY * WIDTH + 3 * WIDTH  # in its embedding, head and norms


def spec_of(folder, config, shape=None, **options):
    (path := folder / "config.json").write_text(json.dumps(config))
    return Record(str(path), shape or ShapeStream({"seq": "8"}), **{"predict": True} | options)


def run_of(spec):
    return run_or_predict(spec, no_progress)


def built(spec):
    """For real, on the CPU."""
    return Stepper(open_model(spec)[0], spec).place()


def weight_bytes(run):
    return int(run.trace.size[run.trace.category == Category.WEIGHTS].sum())
