"""Real CUDA snapshots, and snapshots exported from replays."""

import json
import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.opening.export import as_snapshot
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.opening.labelling import with_labels
from dashlab.analysis.opening.placing import with_allocator
from dashlab.analysis.opening.recorded import run_from_snapshot
from dashlab.records.errors import InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import MIB
from dashlab.records.trace import Category, Interned, ints
from tests.support.builders import caching_choices, random_events, run_of, seeded


def open_real(shared, name, device=None):
    return open_file(shared / "snapshots" / name, name, device)


def test_every_real_snapshot_has_its_known_figures_and_replays_exactly(shared):
    expected = json.loads((shared / "snapshots" / "expected.json").read_text())
    checked = 0
    for name, devices in expected.items():
        assert open_real(shared, name).source.devices == sorted(map(int, devices))
        for device, figures in devices.items():
            analysed = AnalysedRun(open_real(shared, name, int(device)))
            usage = analysed.usage
            found = vars(analysed.summary) | {
                "final_reserved_bytes": usage.reserved[-1],
                "final_allocated_bytes": usage.requested[-1] + usage.rounding[-1],
            }
            assert {key: found[key] for key in figures} == figures, name
            assert analysed.run.placement_match == (1 if figures["allocations"] else None), name
            # Block sizes are inferred without the allocator model, so the model can check them.
            replayed = with_allocator(analysed.run, analysed.placement.choice).placement
            assert (replayed.block_size == analysed.placement.block_size).all(), name
            checked += 1
    assert checked == 23


@seeded
@given(random_events(), caching_choices)
def test_an_exported_run_reads_back_the_same(events, choice):
    original = AnalysedRun(run_of(events, choice))
    reread = AnalysedRun(run_from_snapshot(pickle.loads(pickle.dumps(as_snapshot(original))), "exported"))
    assert (reread.trace.size == original.trace.size).all()
    assert (reread.placement.block_size == original.placement.block_size).all()
    for figure in ("peak_requested_bytes", "peak_reserved_bytes", "driver_allocations", "ooms"):
        assert getattr(reread.summary, figure) == getattr(original.summary, figure)


def test_the_ages_of_segments_are_inferred_for_a_history_that_starts_midway():
    rng = random.Random(0)
    warm_up = [("alloc", i, 12 * MIB) for i in range(12)] + [("free", i) for i in range(12)]
    events, live = [], []
    for name in range(12, 300):
        if len(live) == 12 or (live and rng.random() < 0.45):
            events.append(("free", live.pop(rng.randrange(len(live)))))
        else:
            events.append(("alloc", name, 12 * MIB))
            live.append(name)
    snapshot = as_snapshot(AnalysedRun(run_of(warm_up + events, torch_version="2.13")))
    # A real driver's addresses say nothing about age.
    addresses = [segment["address"] for segment in snapshot["segments"]]
    moved = dict(zip(addresses, rng.sample(addresses, 12), strict=True))
    history = [
        event | {"addr": moved[event["addr"]]} for event in snapshot["device_traces"][0] if event["time_us"] > 24
    ]
    segments = [segment | {"address": moved[segment["address"]]} for segment in snapshot["segments"]]
    run = run_from_snapshot({"segments": segments, "device_traces": [history]}, "midway")
    assert (run.placement_match, run.placement.choice.torch_version) == (1, "2.13")


def test_the_profilers_labels_find_their_allocations_in_a_real_history(shared):
    run = open_real(shared, "opt125m-windows-from-empty.pickle")
    trace = run.trace
    # What the profiler would report: block sizes, and nothing from one address that another thread used.
    rows = np.flatnonzero(run.placement.address != run.placement.address[500])
    profiled = replace(
        run_of([("alloc", row, run.placement.block_size[row]) for row in rows]).trace,
        module=Interned.of(f"row {row}" for row in rows),
        step=rows // 1000,
        category=ints([Category.INPUTS] * len(rows)),
        shapes=[{"n": step} for step in range(8)],
    )
    labelled = with_labels(run, profiled, run.placement.address[rows], trace.size[rows]).trace
    assert [labelled.module[row] for row in rows] == [f"row {row}" for row in rows]
    assert (labelled.module[500], labelled.stack[500], labelled.step[500]) == ("", trace.stack[500], 0)
    assert (labelled.size == trace.size).all()
    assert labelled.step_at(int(trace.birth[7000])) == 7


def test_a_snapshot_cut_by_hand_opens_with_a_warning(shared):
    assert "segments do not match its history" in open_real(shared, "trimmed-fixture.pickle").warnings[0]


def test_random_numbers_are_refused(shared):
    with pytest.raises(InputError, match="inconsistent"):
        open_real(shared, "synthetic-fixture.pickle")


def test_two_real_recordings_predict_each_other(shared):
    def reserved_mib(name, alloc_conf):
        run = with_allocator(open_real(shared, name), AllocatorChoice(alloc_conf=alloc_conf, torch_version="2.11"))
        return AnalysedRun(run).summary.peak_reserved_bytes / MIB

    assert reserved_mib("lm-xl-ctx128-nograd.pickle", "expandable_segments:True") == 13_122
    assert reserved_mib("expandable-lm-xl-ctx128.pickle", "") == 13_246
