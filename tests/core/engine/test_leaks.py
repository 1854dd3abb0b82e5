"""The leak verdict, on real loops whose nature is known."""

import gc
import queue
import random
import signal
import threading
from collections import deque
from dataclasses import replace

import pytest
import torch
from torch import nn

import dashlab
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.setup_peak import setup_place
from dashlab.analysis.growth import find_growth, pile_clause
from dashlab.analysis.opening.files import open_file
from dashlab.records.sizes import MIB
from tests.support.builders import run_of

STEPS = 40


class Cycle:
    def __init__(self, held=None):
        self.held, self.itself = held, self


def one_mib():
    return torch.empty(MIB, dtype=torch.uint8)


@pytest.fixture
def verdict_on(tmp_path):
    """Runs `body(step)` with automatic collections off, so that each loop decides when there is one."""

    def record(body, steps=STEPS):
        with dashlab.record(tmp_path / "run.dashlab", device="cpu") as run:
            for step in range(steps):
                body(step)
                run.step()
        return AnalysedRun(open_file(tmp_path / "run.dashlab", "run.dashlab"))

    gc.freeze()  # collections then look only at the test's own objects
    gc.disable()
    yield record
    gc.enable()
    gc.unfreeze()


@pytest.mark.parametrize(
    ("collections", "peak_mib"), [([4], 34), ([], 39), (range(0, STEPS, 10), 9)], ids=["once", "never", "regularly"]
)
def test_a_reference_cycle_is_garbage_however_often_the_collector_runs(verdict_on, collections, peak_mib):
    def body(step):
        Cycle(one_mib())
        if step in collections:
            gc.collect()

    analysed = verdict_on(body)
    growth = find_growth(analysed)
    [line] = growth.lines
    assert (growth.kind, line.peak_bytes) == ("garbage", peak_mib * MIB)
    assert line.bytes_per_step == pytest.approx(MIB, rel=0.11)
    assert "only the garbage collector frees" in pile_clause(analysed)


def test_a_signal_that_is_handled_in_a_finalizer_leaves_the_collection_whole(verdict_on):
    class Signalling(Cycle):
        def __del__(self):
            signal.raise_signal(signal.SIGUSR1)

    def body(step):
        (Signalling if step == 3 else Cycle)(one_mib())
        if step == 7:
            gc.collect()

    before = signal.signal(signal.SIGUSR1, lambda *_: None)
    analysed = verdict_on(body, steps=10)
    signal.signal(signal.SIGUSR1, before)
    assert (len(analysed.trace.shapes), len(analysed.trace.garbage), analysed.run.warnings) == (10, 8, [])


def test_an_object_that_is_made_in_every_step_is_not_the_model(verdict_on):
    class Batch:
        def __init__(self):
            self.data = one_mib()

    kept = []
    trace = verdict_on(lambda step: kept.append(Batch()), steps=5).trace
    assert setup_place(trace, int(trace.birth[-1])) == ""


def test_a_list_that_the_program_empties_is_no_garbage_even_where_it_collects(verdict_on):
    kept = []

    def body(step):
        kept.append(one_mib())
        if step % 10 == 0:
            kept.clear()
            gc.collect()

    analysed = verdict_on(body)
    growth = find_growth(analysed)
    assert (growth.kind, growth.lines) == ("steady", [])
    assert "reach 9 MiB before the program frees them" in growth.text
    unwatched = AnalysedRun(replace(analysed.run, trace=replace(analysed.trace, garbage=None)))
    assert find_growth(unwatched).text.startswith("Cannot tell")


def test_a_leak_beside_a_cycle_on_one_line(verdict_on):
    kept = []

    def body(step):
        tensor = one_mib()
        kept.append(tensor) if step % 4 == 0 else Cycle(tensor)
        if step % 15 == 14:
            gc.collect()

    growth = find_growth(verdict_on(body))
    assert [(line.kind, line.peak_bytes) for line in growth.lines] == [("leak", 10 * MIB), ("garbage", 10 * MIB)]
    assert growth.kind == "leak"


def test_a_list_in_an_object_that_is_dropped_after_the_loop_is_not_called_garbage(verdict_on, tmp_path):
    def train(run):
        trainer = Cycle([])
        for _ in range(10):
            trainer.held.append(one_mib())
            run.step()

    with dashlab.record(tmp_path / "own.dashlab", device="cpu") as run:
        train(run)
    growth = find_growth(AnalysedRun(open_file(tmp_path / "own.dashlab", "own")))
    assert growth.kind == "unknown"
    assert "gc.collect() inside the loop" in growth.text


@pytest.mark.parametrize(("key", "kind"), [("seq", "cache"), ("shape", "cache"), ("step", "leak")])
def test_a_cache_that_is_keyed_by_shape_is_told_from_a_leak(verdict_on, key, kind):
    model, masks, choose = nn.ReLU(), {}, random.Random(0).choice

    def body(step):
        shape = choose([2, 4]), choose(range(100, 130))
        model(torch.ones(shape))
        masks.setdefault({"seq": shape[1], "shape": shape, "step": step}[key], one_mib())

    growth = find_growth(verdict_on(body))
    assert (growth.kind, [line.kind for line in growth.lines]) == (kind, [kind])


CACHES = {
    "replaced when its shape recurs": lambda cache, seq, output: cache.update({seq: output}),
    "beside a variable": lambda cache, seq, output: (cache.setdefault(seq, output), cache.update(latest=output)),
    "keyed by pairs of sizes": lambda cache, seq, output: cache.setdefault(seq // 2, output),
    "partly filled before": lambda cache, seq, output: seq % 4 and cache.setdefault(seq, output),
}


@pytest.mark.parametrize("kind", CACHES)
def test_a_cache_need_not_grow_at_every_new_shape(verdict_on, kind):
    model, cache, choose = nn.ReLU(), {}, random.Random(0).choice

    def body(step):
        seq = choose(range(100, 160))
        CACHES[kind](cache, seq, model(torch.ones(seq)))

    growth = find_growth(verdict_on(body, steps=60))
    assert (growth.kind, len(growth.lines)) == ("cache", 1)


@pytest.mark.parametrize("falls_behind", [False, True])
def test_what_another_thread_frees_is_no_leak(verdict_on, falls_behind):
    waiting, sizes, unwritten = queue.Queue(), random.Random(0).choices(range(1000, 20_000), k=STEPS), []

    def write():
        while waiting.get() is not None:
            waiting.task_done()

    def body(step):
        outputs = [torch.empty(sizes[step], dtype=torch.uint8)]
        unwritten.extend(outputs if falls_behind and step % 2 else [])
        waiting.put(outputs.pop())
        waiting.join()

    threading.Thread(target=write).start()
    analysed = verdict_on(body)
    waiting.put(None)
    assert find_growth(analysed).kind == ("leak" if falls_behind else "steady")
    live = [sum(sizes[1:step:2]) * falls_behind + size for step, size in enumerate(sizes)]
    assert analysed.summary.peak_requested_bytes - analysed.trace.size[analysed.trace.birth == 0].sum() == max(live)
    assert f"Another thread freed {STEPS - len(unwritten)} tensors" in analysed.run.warnings[0]


def test_gradient_accumulation_is_no_pile(verdict_on):
    model = nn.Linear(64, 64)
    optimizer = torch.optim.Adam(model.parameters())

    def body(step):
        model(torch.ones(2, 64)).sum().backward()
        if step % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()

    assert find_growth(verdict_on(body, steps=14)).kind == "steady"


def test_a_queue_that_was_full_before_the_recording_is_not_called_a_leak(verdict_on):
    queue = deque((one_mib() for _ in range(50)), maxlen=50)
    growth = find_growth(verdict_on(lambda step: queue.append(one_mib())))
    assert (growth.kind, "full queue" in growth.text) == ("unknown", True)


def test_memory_that_grows_outside_tensors_is_not_acquitted(verdict_on):
    kept = []
    growth = find_growth(verdict_on(lambda step: (one_mib(), kept.append(b"x" * (16 * MIB))), steps=8))
    assert (growth.kind, "outside them" in growth.text) == ("unknown", True)


def growth_of(freed_in, sizes=None, steps=STEPS, shapes=None):
    """Step `k` allocates one block, which is freed in step `freed_in(k)`, or never if that is None."""
    events = []
    for step in range(steps):
        events += [("step", shapes[step] if shapes else {"n": 1}), ("alloc", step, sizes[step] if sizes else MIB)]
        events += [("free", earlier) for earlier in range(step + 1) if freed_in(earlier) == step]
    run = run_of(events)
    return find_growth(AnalysedRun(replace(run, trace=replace(run.trace, garbage=run.trace.birth[:0]))))


LOOPS = {
    "every tenth step": (lambda k: None if k % 10 == 0 else k, "leak"),
    "every tenth, beside a variable": (lambda k: None if k % 10 == 5 else k + 1, "leak"),
    "from step 25 on": (lambda k: None if k >= 25 else k + 1, "leak"),
    "freed once, early": (lambda k: 4 if k < 4 else None, "leak"),
    "one kept of each list": (lambda k: None if k % 8 == 0 else k // 8 * 8 + 8, "leak"),
    "a queue that falls behind": (lambda k: 2 * k, "leak"),
    "twice only": (lambda k: None if k in (15, 30) else k, "unknown"),
    "the last three steps": (lambda k: None if k >= 36 else k + 1, "unknown"),
    "emptied once": (lambda k: 25 if k <= 25 else None, "unknown"),
    "emptied once, and then outgrown a little": (lambda k: 15 if k <= 15 else None, "unknown"),
    "a variable": (lambda k: k + 1, "no leak"),
    "a deque of 5": (lambda k: k + 5, "no leak"),
    "a deque of 30": (lambda k: k + 30, "no leak"),
    "warming up": (lambda k: None if k < 6 else k, "no leak"),
    "one late buffer": (lambda k: None if k == 33 else k, "no leak"),
    "emptied every 7": (lambda k: k // 7 * 7 + 7, "no leak"),
    "emptied every 16": (lambda k: k // 16 * 16 + 16, "no leak"),
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("changing", [False, True], ids=["one shape", "changing shapes"])
def test_the_trend_decides(loop, changing):
    freed_in, expected = LOOPS[loop]
    lengths = random.Random(0).choices(range(32, 641) if changing else [64], k=STEPS)
    growth = growth_of(freed_in, [4096 * n for n in lengths], shapes=[{"seq": n} for n in lengths])
    assert (growth.kind if growth.lines else "no leak") == expected
    assert growth.text.startswith("No leak") == (expected == "no leak")


def growth_with_random_shapes(seed, freed_in, steps=30):
    lengths = random.Random(seed).choices(range(32, 641), k=steps)
    return growth_of(freed_in, [4096 * n for n in lengths], steps, [{"seq": n} for n in lengths])


@pytest.mark.parametrize("length", [3, 8, 15])
def test_a_queue_of_changing_shapes_is_no_leak_whatever_their_order(length):
    assert "leak" not in {growth_with_random_shapes(seed, lambda k: k + length).kind for seed in range(30)}


def test_a_pause_that_chance_explains_does_not_acquit_a_line():
    assert growth_of(lambda k: None if k in (3, 9, 14, 20) else k).kind == "unknown"


@pytest.mark.parametrize(
    ("loop", "steps_for_each"), [("every tenth step", 10), ("from step 25 on", 1), ("one kept of each list", 8)]
)
def test_the_pace_is_that_of_the_leak_itself(loop, steps_for_each):
    assert growth_of(LOOPS[loop][0]).lines[0].bytes_per_step == MIB // steps_for_each


@pytest.mark.parametrize("distinct", [STEPS, 5])
def test_a_leak_is_said_to_resemble_a_cache_only_if_no_shape_recurs(distinct):
    growth = growth_of(lambda k: None, shapes=[{"seq": k % distinct} for k in range(STEPS)])
    assert (growth.kind, "would look the same" in growth.text) == ("leak", distinct == STEPS)


def test_a_mask_that_follows_the_longest_input_is_no_pile():
    lengths = [{0: 100, 9: 200, 22: 400, 35: 800}.get(k, 50) for k in range(STEPS)]
    replaced_in, shapes = {0: 9, 9: 22, 22: 35, 35: None}, [{"seq": n} for n in lengths]
    assert not growth_of(lambda k: replaced_in.get(k, k), [n * n for n in lengths], shapes=shapes).lines


def test_a_tensor_that_is_extended_is_told_from_one_that_follows_the_inputs():
    sizes, rising = [(k + 1) * MIB for k in range(STEPS)], [{"seq": k + 1} for k in range(STEPS)]
    extended = growth_of(lambda k: k + 1, sizes)
    assert (extended.kind, extended.lines[0].bytes_per_step) == ("leak", MIB)
    assert growth_of(lambda k: k + 1, sizes, shapes=rising).kind == "cache"
    assert growth_of(lambda k: k + 1, sizes, shapes=[{}] * STEPS).kind == "unknown"


def test_the_pace_of_a_leak_leaves_out_a_variable_of_the_same_line(verdict_on):
    kept, latest = [], {}

    def body(step):
        kept.append(torch.ones(1)), latest.update(output=torch.ones(1000 * step + 1))

    assert [line.bytes_per_step for line in find_growth(verdict_on(body)).lines] == [4]


def test_steps_that_allocate_nothing_are_no_evidence():
    events = [("step", {}), ("alloc", 0, MIB), *[("step", {})] * 9]
    assert find_growth(AnalysedRun(run_of(events))).kind == "unknown"
