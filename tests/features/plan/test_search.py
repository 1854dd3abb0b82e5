"""The search for a combination, against trying every one on made-up jobs."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashlab.features.plan.analysis.changes import SPLIT, changes_for, sharded_over, splits_for
from dashlab.features.plan.analysis.edits import edited
from dashlab.features.plan.analysis.figures import RunFigures
from dashlab.features.plan.analysis.job import PlannedJob
from dashlab.features.plan.analysis.options import edit_of
from dashlab.features.plan.analysis.search import RungSearch, rungs_for
from dashlab.records.models.info import ModelInfo
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record

DEAREST_FIRST = ["checkpoint", SPLIT, "chunked", "expandable", "fused"]


def job_of(batch=8, has_batch_norm=False, published_dtype="", **options):
    sizes = {"batch": str(batch)}
    run = Record("model", ShapeStream(sizes), **{"train": True, "predict": True, "target": "h100"} | options)
    info = ModelInfo("", [], {"batch": 1}, False, {}, [], run.setup, False)
    return PlannedJob(run, info, sizes, published_dtype, has_batch_norm, True, False)


def made_up_figures(run, weights, activations, logits, capacity):
    half = run.dtype != "float32"
    stored = weights * ({"nf4": 0.14, "int8": 0.26}.get(run.quantize) or (0.5 if half else 1))
    trained = weights * 0.01 if run.lora else stored
    fixed = stored + trained + (0.5 * trained if run.optimizer == "adamw-8bit" else 2 * trained)
    each = activations * (0.1 if run.checkpoint else 1) + logits * (0.2 if run.chunked_loss else 1)
    passing = int(run.stream.dimensions["batch"]) * each * (0.5 if half or run.autocast != "off" else 1)
    need = fixed + max(passing, trained if run.optimizer == "adamw" else 0)
    reserved = need * (1 if run.placed_under.alloc_conf else 1.05)
    return RunFigures(reserved <= capacity, int(need), int(fixed), 0, 0, [], [])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(*[st.integers(1, 400)] * 3, st.integers(100, 3000), st.sampled_from([1, 6, 8]))
def test_it_finds_what_trying_every_combination_does(weights, activations, logits, capacity, batch):
    job = job_of(batch)
    changes, splits, known = changes_for(job), splits_for(job), {}

    def figures(combination):
        return made_up_figures(edited(job.run, edit_of(combination)), weights, activations, logits, capacity)

    def predict(combinations):
        return [known.setdefault(each, figures(each)) for each in combinations]

    def every_combination():
        """From the least harmful to the most."""
        for rung in rungs:
            kinds = [kind for kind in DEAREST_FIRST if not (kind == "fused" and changes["8-bit optimizer"] in rung)]
            choices = [[None, *(splits if kind == SPLIT else [changes[kind]])] for kind in kinds]
            yield from (rung | set(filter(None, chosen)) for chosen in itertools.product(*choices))

    rungs = rungs_for(job, changes)
    predict([frozenset(), *(frozenset([change]) for change in changes.values())])
    found = RungSearch([*changes.values(), *splits], known, predict, capacity).least_harmful(rungs)
    assert found == next((each for each in every_combination() if figures(each).fits), None)
    assert found is None or (found in known and job.effective_batch(edited(job.run, edit_of(found))) == batch)
    assert len(known) < 45


def test_a_change_that_adds_memory_is_not_recommended_unseen():
    job = job_of(1)
    changes, known = changes_for(job), {}
    chunked, checkpoint, fused = (changes[kind] for kind in ("chunked", "checkpoint", "fused"))

    def predict(combinations):
        for each in combinations:
            fits = checkpoint in each and (fused not in each or chunked in each)
            known[each] = RunFigures(fits, 1, 1, 0, 0, [], [])
        return [known[each] for each in combinations]

    found = RungSearch([chunked, checkpoint, fused], known, predict, 10).least_harmful([frozenset()])
    assert known[found].fits


def kinds_of_rungs(job):
    return [sorted(change.kind for change in rung) for rung in rungs_for(job, changes_for(job))]


def test_the_rungs_suit_the_job():
    assert ["half"] in kinds_of_rungs(job_of())
    on_a_t4 = job_of(target="t4")
    assert ["half"] not in kinds_of_rungs(on_a_t4)
    assert changes_for(on_a_t4)["autocast"].edit.run == {"autocast": "float16"}
    assert kinds_of_rungs(job_of(gpus=4))[:2] == [[], ["fsdp"]]
    assert kinds_of_rungs(job_of(train=False, published_dtype="bfloat16")) == [
        ["half"],
        ["half", "int8"],
        ["half", "nf4"],
    ]
    assert all("lora" in kinds for kinds in kinds_of_rungs(job_of()) if "nf4" in kinds)


def test_batch_normalisation_keeps_two_samples_and_counts_as_other_numerics():
    splits = splits_for(job_of(12, has_batch_norm=True))
    assert [split.edit.shapes["batch"] for split in splits] == ["6", "4", "3", "2"]
    assert {split.effect for split in splits} == {"other numerics"}
    assert splits_for(replace(job_of(), sizes={"batch": "2..8"})) == []


@pytest.mark.parametrize(
    ("batch", "accumulate", "gpus", "effective"),
    [(8, 1, 4, 8), (2, 4, 8, 8), (6, 2, 4, 12), (3, 1, 2, 6), (2, 1, 8, 8)],
)
def test_more_gpus_keep_the_effective_batch_or_say_that_they_cannot(batch, accumulate, gpus, effective):
    job = job_of(batch, accumulate=accumulate)
    change = sharded_over(job, gpus)
    assert job.effective_batch(edited(job.run, change.edit)) == effective
    assert ("times as large" in change.cost) == (effective != batch * accumulate)
