"""Flushes and failures in snapshots, against what torch itself counted, and where an exported run says it came from."""

import json
import lzma
import pickle
from dataclasses import replace
from functools import cache

import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.failure import failure_figures
from dashlab.analysis.findings import headline, provenance_line
from dashlab.analysis.opening.caught import with_raised_failures
from dashlab.analysis.opening.export import snapshot_bytes
from dashlab.analysis.opening.files import open_file, open_snapshot
from dashlab.analysis.opening.placing import with_allocator
from dashlab.analysis.opening.recorded import run_from_snapshot
from dashlab.analysis.usage import floor_bytes
from dashlab.analysis.what_if import outcome_of, smallest_capacity
from dashlab.formats.snapshot_flushes import DeviceFacts
from dashlab.records.errors import InputError
from dashlab.records.sizes import MIB
from dashlab.records.trace import Frame, Interned
from tests.support.builders import one_a_step, run_of
from tests.support.places import DATA

CONTEXTS = ["None", "alloc", "all"]
UNFORCED = ["called", "called_beside_large_weights", "benchmark", "benchmark_functional", "benchmark_training"]


@cache
def recordings():
    return json.loads(lzma.decompress((DATA / "flushes" / "recordings.json.xz").read_bytes()))


def opened(program, context="all", **options):
    return run_from_snapshot(recordings()[f"{program} {context}"]["snapshot"], program, **options)


def torchs_retries(program, context="all"):
    return recordings()[f"{program} {context}"]["retries"]


@pytest.mark.parametrize("context", CONTEXTS)
@pytest.mark.parametrize("program", [*UNFORCED, "deleted_pool"])
def test_a_flush_with_room_to_spare_implies_no_retry_and_no_capacity(program, context):
    run = opened(program, context)
    assert (run.placement.driver.change < 0).any()
    assert len(run.placement.retries) == torchs_retries(program, context) == 0
    assert (run.own_choice.capacity_bytes, run.placement_match) == (None, 1)


def test_a_deleted_pool_gives_its_memory_back_in_replay_too():
    run = opened("deleted_pool")
    replayed = with_allocator(run, replace(run.own_choice, torch_version="2.14"))
    assert AnalysedRun(replayed).summary.peak_reserved_bytes == AnalysedRun(run).summary.peak_reserved_bytes


@pytest.mark.parametrize("program", ["forced", "forced_and_called"])
def test_stacks_show_that_a_flush_was_forced(program):
    run = opened(program)
    assert len(run.placement.retries) == torchs_retries(program) > 0
    assert (run.own_choice.capacity_bytes, run.placement_match, run.warnings) == (600 * MIB, 1, [])


@pytest.mark.parametrize("context", ["None", "alloc"])
def test_without_stacks_the_doubt_is_named_and_torchs_count_settles_it(context):
    run = opened("forced", context)
    assert run.own_choice.capacity_bytes is None
    assert "cannot tell whether a full device forced" in run.warnings[0]
    run = opened("forced", context, facts=DeviceFacts(torchs_retries("forced", context), 600 * MIB))
    assert (len(run.placement.retries), run.own_choice.capacity_bytes, run.placement_match) == (3, 600 * MIB, 1)


@pytest.mark.parametrize(
    ("name", "retries", "capacity_mib"),
    [
        ("faults/empty-cache-context-alloc", 0, 0),
        ("snapshots/nca-empty-cache-and-retry", 1, 21_166),
        ("snapshots/nca-inference-oom-retry", 1, 23_238),
        ("snapshots/offload-10-streams", 39, 21_476),
        ("snapshots/llama8b-fsdp-oom", 1, 39_198),
    ],
)
def test_the_retries_and_capacities_of_real_snapshots(shared, name, retries, capacity_mib):
    run = open_file(shared / f"{name}.pickle", name)
    assert (len(run.placement.retries), (run.own_choice.capacity_bytes or 0) // MIB) == (retries, capacity_mib)
    assert run.placement_match == 1


@pytest.mark.parametrize("context", CONTEXTS)
def test_a_failure_that_the_program_survived_is_not_the_headline(context):
    analysed = AnalysedRun(run := opened("caught", context))
    assert headline(analysed).startswith("Tensors need 160 MiB")
    assert (analysed.summary.ooms, analysed.summary.caught_ooms, failure_figures(analysed)) == (2, 2, None)
    assert "2 requests failed, and the program went on. The largest was for 5,000 MiB" in analysed.summary.warnings[0]
    assert (outcome_of(run).ooms, floor_bytes(run.trace)) == (0, 160 * MIB)
    assert smallest_capacity(run.trace, run.own_choice) == 160 * MIB


def test_only_a_failure_outside_cudnn_is_mentioned_in_the_headline():
    run = opened("caught")
    assert "A request for 5,000 MiB at record.py" in headline(AnalysedRun(run))
    stacks = Interned.of([(Frame("torch/nn/modules/conv.py", 543, "_conv_forward"),)] * len(run.trace))
    analysed = AnalysedRun(replace(run, trace=replace(run.trace, stack=stacks)))
    assert "failed" not in headline(analysed)
    assert "cuDNN takes an algorithm that needs less" in analysed.summary.warnings[0]


def test_the_failure_that_ended_the_program_is_the_one_explained():
    analysed = AnalysedRun(opened("caught_then_failed"))
    figures = failure_figures(analysed)
    assert (figures.requested_bytes, figures.device_free_bytes) == (300 * MIB, 200 * MIB)
    assert "a request for 300 MiB failed" in headline(analysed)
    assert headline(AnalysedRun(with_raised_failures(opened("caught"), 1))).startswith("Out of memory")


def test_a_failure_on_the_quiet_device_is_shown_first_and_named_from_the_other():
    run = opened("failed_on_the_quiet_device")
    assert (run.source.device, len(run.uncaught_failures)) == ("cuda:1", 1)
    assert "cuda:1 ran out of memory" in opened("failed_on_the_quiet_device", device_index=0).warnings[0]


@pytest.mark.parametrize(
    "choice",
    [
        {},
        {"capacity_bytes": 150 * MIB},
        {"capacity_bytes": 300 * MIB, "alloc_conf": "expandable_segments:True"},
        {"allocator": "pool", "empty_cache_every": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("requests", ["measured on CPU", "predicted"])
def test_an_exported_run_reopens_as_what_it_was(requests, choice):
    run = run_of(one_a_step(range(20, 201, 20)), **choice)
    run = replace(run, source=replace(run.source, name="odd\udce9", requests=requests))
    original = AnalysedRun(run)
    reopened = AnalysedRun(open_snapshot(pickle.loads(snapshot_bytes(original)), "run.pickle"))
    assert provenance_line(reopened.run) == provenance_line(run)
    assert (reopened.summary, headline(reopened)) == (original.summary, headline(original))


def test_an_exported_run_of_one_step_keeps_it():
    run = run_of([("step", {"seq": 8}), *(("alloc", name, MIB) for name in range(4))])
    stacks = Interned.of((Frame("net.py", line, "forward"),) for line in (1, 2, 1, 2))  # as if it had two passes
    original = AnalysedRun(replace(run, trace=replace(run.trace, stack=stacks)))
    trace = open_snapshot(pickle.loads(snapshot_bytes(original)), "run.pickle").trace
    assert (trace.shapes, trace.step.tolist()) == ([{"seq": 8}], [0] * 4)


def test_a_damaged_note_of_provenance_is_refused():
    snapshot = pickle.loads(snapshot_bytes(AnalysedRun(run_of(one_a_step([20])))))
    with pytest.raises(InputError, match="where it came from is damaged"):
        open_snapshot(snapshot | {"dashlab": snapshot["dashlab"][:-9]}, "run.pickle")
