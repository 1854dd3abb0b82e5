"""The comparison of caches, and the paged cache that is computed beside them."""

import numpy as np
import plotly.graph_objects as go
import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.engine.running.stepper import open_stream
from dashlab.features.generation.analysis import sentences
from dashlab.features.generation.analysis.jobs import generating, with_kind
from dashlab.features.generation.analysis.paging import GrowingPart, most_in_a_row, paged_cache
from dashlab.features.generation.charts import token_curves
from dashlab.features.generation.engine.comparing import compare_caches
from dashlab.features.generation.engine.contents import measure_cache
from dashlab.features.generation.engine.counting import count_requests
from dashlab.features.generation.records import STATIC, CompareCaches, CountRequests
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import MIB
from dashlab.records.tasks import no_progress
from tests.support.language_models import config_file, generation

PER_TOKEN = 2 * 2 * 16 * 2  # keys and values, heads, their width, bfloat16


def held_by(model, shapes):
    opened, stream = open_stream(spec := generation(model, shapes))
    return measure_cache(opened, spec, stream.columns())


def test_a_sliding_window_is_found_in_the_cache(tmp_path):
    held = held_by(config_file(tmp_path, "mistral"), {"seq": "3;40", "new_tokens": "30;2"})
    assert held.parts == [GrowingPart(PER_TOKEN, most_tokens=15)]
    assert (held.tokens.tolist(), held.fixed_bytes.tolist()) == ([32, 41], [0, 0])


def test_an_encoders_keys_and_values_follow_the_prompt(tmp_path):
    held = held_by(config_file(tmp_path, "bart"), {"seq": "10;20;40", "new_tokens": "5;12;7"})
    assert held.parts == [GrowingPart(2 * 32 * 2, None)]
    assert (held.tokens.tolist(), held.fixed_bytes.tolist()) == ([5, 12, 7], [1280, 2560, 5120])


def test_a_recurrent_state_does_not_grow(tmp_path):
    held = held_by(config_file(tmp_path, "mamba"), {"seq": 3, "new_tokens": 50})
    assert not held.parts
    assert held.fixed_bytes[0] >= 64 * 16 * 2


def test_a_request_takes_whole_blocks():
    parts = [GrowingPart(10, None), GrowingPart(1, most_tokens=20)]
    paged = paged_cache(parts, np.array([16, 17, 100]), np.array([0, 0, 2]), block_tokens=16, pool_bytes=1600)
    needs = [160 + 16, 320 + 32, 1120 + 48 + 2]
    assert (paged.largest_request_bytes, paged.mean_request_bytes) == (needs[2], sum(needs) // 3)
    assert (paged.at_once_if_largest, paged.at_once, paged.at_once_on_average) == (1, 2, 2)
    assert paged.unused_share == pytest.approx(1 - (176 + 187 + 1022) / sum(needs))


def test_the_requests_in_a_row_against_brute_force():
    needs = np.random.default_rng(0).integers(1, 50, 12)
    endless = np.tile(needs, 10)
    for pool in range(0, 1000, 7):
        count = 0
        while all(endless[start : start + count + 1].sum() <= pool for start in range(len(needs))):
            count += 1
        assert most_in_a_row(needs, pool) == count


def test_a_growing_cache_fragments_and_the_others_do_not(tmp_path):
    model = config_file(tmp_path, "llama", hidden_size=1024, num_key_value_heads=4)
    spec = generating(generation(model, {"batch": 256, "seq": 2, "new_tokens": 150}), AllocatorChoice())
    found = compare_caches(CompareCaches(spec), no_progress)
    growing, expandable, static = found.caches
    assert growing.peak_reserved_bytes > 3 * growing.peak_allocated_bytes
    assert max(expandable.peak_reserved_bytes, static.peak_reserved_bytes) < 2 * growing.peak_allocated_bytes
    assert growing.curve.tokens == list(range(1, 151))
    assert max(growing.curve.reserved_bytes) == growing.peak_reserved_bytes
    assert sentences.decision(found).startswith("Use a static cache")
    summary = AnalysedRun(run_or_predict(with_kind(spec, STATIC), no_progress)).summary
    assert (summary.peak_allocated_bytes, summary.peak_reserved_bytes) == (
        static.peak_allocated_bytes,
        static.peak_reserved_bytes,
    )
    go.Figure(token_curves(found).to_dict())  # validates it


def test_the_count_is_the_largest_batch_that_fits(tmp_path):
    model, choice = config_file(tmp_path, "llama"), AllocatorChoice(capacity_bytes=64 * MIB)
    found = count_requests(
        CountRequests(generation(model, {"seq": "900;2000", "new_tokens": "2;1"}, choice=choice)), no_progress
    )
    assert found.padded_to == {"seq": 2000, "new_tokens": 2}
    batch = found.batches["growing"]
    runs = [generation(model, found.padded_to | {"batch": size}, choice=choice) for size in (batch, batch + 1)]
    assert [len(run_or_predict(run, no_progress).placement.failed) > 0 for run in runs] == [False, True]
    assert found.paged.largest_request_bytes == 2000 * PER_TOKEN
    assert found.paged.at_once > batch
    assert f"{found.paged.at_once} with a paged one" in sentences.at_once_sentence(found)
