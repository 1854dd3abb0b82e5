from dataclasses import replace

import pytest

from dashlab.records.models.info import ModelInfo, ModelOption, Setup
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Open, Record, Replay
from dashlab.ui.links.query import from_query, to_query, usual_run

OPTIONS = [ModelOption("attention", "unfused", ["unfused", "fused"]), ModelOption("layers", 2)]
INFO = ModelInfo("", OPTIONS, {"batch": 4, "seq": 128}, False, {}, [], Setup(), False)
USUAL = usual_run("transformer")


def test_every_setting_survives_a_link():
    run = Record(
        "transformer",
        ShapeStream({"batch": "1,2,3", "seq": "8..99:longtail"}, 7, "random", 5),
        {"attention": "fused", "layers": "3"},
        train=True,
        optimizer="sgd",
        dtype="bfloat16",
        kernel_caches=False,
        autocast="float16",
        checkpoint=True,
        predict=True,
        target="h100",
        compile="auto",
    )
    for capacity in (None, 150 * 2**20, 123_456_789):
        choice = AllocatorChoice("caching", "expandable_segments:True", capacity, "2.11", 0.5, 3)
        assert from_query("transformer", to_query(Replay(run, choice)), INFO) == (run, choice, {})


def test_a_link_keeps_a_single_step_of_training():
    run = Record("transformer", ShapeStream({"batch": "2", "seq": "8"}, 1), train=True)
    assert (to_query(run)["steps"], "steps" in to_query(replace(run, train=False))) == ("1", False)


def test_a_link_names_only_what_differs_and_never_a_file():
    assert to_query(replace(USUAL, stream=replace(USUAL.stream, steps=30, order="falling"))) == {
        "model": "transformer",
        "order": "falling",
    }
    logged = ShapeStream({"seq": "@log.csv:tokens"}, logged={"seq": [3, 4]})
    for spec in (Record("/models/mine.py"), Open("/runs/a.pickle", "a.pickle"), Record("transformer", logged), None):
        assert to_query(spec) == {}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("shape.seq", "1..99999999"),
        ("shape.seq", "9..1"),
        ("shape.seq", "@/some/log.csv:tokens"),
        ("shape.seq", "1," * 2000),
        ("steps", "10001"),
        ("steps", "0"),
        ("steps", "many"),
        ("seed", "-1"),
        ("order", "sideways"),
        ("train", "perhaps"),
        ("dtype", "int3"),
        ("device", "cuda"),
        ("target", "abacus"),
        ("option.attention", "1+1"),
        ("option.layers", "99999999"),
        ("option.colour", "red"),
        ("allocator", "magic"),
        ("alloc_conf", "max_split_size_mb:1"),
        ("capacity", "lots"),
        ("torch_version", "1.0"),
        ("memory_fraction", "nan"),
        ("memory_fraction", "0.001"),
        ("empty_cache_every", "-1"),
        ("empty_cache_every", "9" * 30),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_value_is_named_and_the_rest_are_kept(name, text):
    run, choice, refused = from_query("transformer", {name: text, "optimizer": "sgd"}, INFO)
    assert (run, choice, list(refused)) == (replace(USUAL, optimizer="sgd"), AllocatorChoice(), [name])
