"""A verdict names the cause that a recording or a traceback shows, and its remedies suit that cause."""

import pickle
from dataclasses import replace

import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.findings import headline
from dashlab.analysis.opening.export import as_snapshot, snapshot_bytes
from dashlab.analysis.opening.files import open_file, open_snapshot
from dashlab.analysis.opening.placing import with_allocator
from dashlab.analysis.owners import source_line
from dashlab.features.diagnosis.analysis.advice import advise
from dashlab.features.diagnosis.analysis.comparing import comparison_notes, fix_verdict
from dashlab.features.diagnosis.analysis.side_by_side import compare
from dashlab.features.diagnosis.formats import read_oom
from dashlab.records.sizes import KIB, MIB
from dashlab.records.tasks import no_progress
from dashlab.records.trace import Category, Frame, Interned, ints
from tests.features.diagnosis.test_oom_verdicts import advice, error, explain
from tests.support.builders import one_a_step, run_of

LOOP = (Frame("train.py", 9, "main"),)
FORWARD = (Frame("net.py", 3, "forward"), *LOOP)
CONVOLUTION = (Frame("torch/nn/modules/conv.py", 543, "_conv_forward"), *FORWARD)
MOVING = (Frame("torch/nn/modules/module.py", 900, "_apply"), *LOOP)
OPTIMIZER = (Frame("torch/optim/sgd.py", 120, "step"), *LOOP)
BACKWARD = ()  # its thread has no Python frame


def snapshot_of(events, stacks, free_bytes=None, **choice):
    """Reopened with only what torch itself would have written."""
    run = run_of(events, **choice)
    snapshot = as_snapshot(AnalysedRun(replace(run, trace=replace(run.trace, stack=Interned.of(stacks)))))
    for event in snapshot["device_traces"][0]:
        if event["action"] == "oom":
            del event["caught"], event["until_us"]
            event["device_free"] = free_bytes or event["device_free"]
    return open_snapshot(snapshot, "snapshot")


def verdicts(run):
    return headline(AnalysedRun(run)), advise(run, run.own_choice)


@pytest.mark.parametrize(
    ("failing", "later", "later_bytes", "ends_the_program"),
    [
        (FORWARD, LOOP, 10 * KIB, True),
        (FORWARD, LOOP, 30 * MIB, False),
        (FORWARD, FORWARD, 10 * KIB, False),
        (CONVOLUTION, LOOP, 10 * KIB, False),
        (LOOP, LOOP, 10 * KIB, False),
    ],
)
def test_a_handler_that_allocates_a_little_does_not_hide_the_failure(failing, later, later_bytes, ends_the_program):
    events = [("alloc", 0, 60 * MIB), ("alloc", 1, 60 * MIB), ("alloc", 2, later_bytes)]
    run = snapshot_of(events, [FORWARD, failing, later], capacity_bytes=100 * MIB)
    assert headline(AnalysedRun(run)).startswith("Out of memory") == ends_the_program


def test_skipped_batches_lead_the_headline_and_the_advice():
    skipped = [("alloc", 0, 60 * MIB), ("alloc", 1, 60 * MIB), ("free", 0)]
    run = snapshot_of([*skipped * 3, ("alloc", 2, 30 * MIB)], [FORWARD] * 7, capacity_bytes=100 * MIB)
    text, report = verdicts(run)
    assert text.startswith("The model ran out of memory 3 times")
    assert report.verdict.startswith("The model ran out of memory 3 times")
    assert "little is wasted" not in text
    analysed, comparison = AnalysedRun(run), compare(run, [run.own_choice], False, no_progress)
    assert any("ran out of memory 3 times" in note for note in comparison_notes(analysed, comparison))
    crashed = AnalysedRun(snapshot_of(skipped, [FORWARD] * 2, capacity_bytes=100 * MIB))
    assert crashed.fails
    assert fix_verdict(crashed, analysed)[0] is None


def test_a_leak_that_ends_in_a_failure_is_named_before_a_smaller_batch():
    events = [event for step in range(11) for event in (("step", {}), ("alloc", step, 20 * MIB))]
    text, report = verdicts(run := snapshot_of(events, [FORWARD] * 11, capacity_bytes=200 * MIB))
    assert text.startswith("Out of memory in step 11")
    assert "pile up by 20 MiB a step" in text
    assert report.verdict.startswith("Live tensors pile up by 20 MiB a step")
    assert "pile up" in report.remedies[0]
    larger = replace(run.own_choice, capacity_bytes=900 * MIB)
    assert "pile up" in headline(AnalysedRun(with_allocator(run, larger)))
    assert "only delays the failure" in advise(run, larger).verdict


@pytest.mark.parametrize(
    ("events", "free_mib", "cause"),
    [
        ([("alloc", 0, 60 * MIB), ("alloc", 1, 60 * MIB)], 900, "probably capped"),
        ([("alloc", 0, 10 * MIB), ("alloc", 1, 900 * MIB)], 0, "One request, of 900 MiB, is larger than all the 100"),
        ([("alloc", 0, 60 * MIB, 0, 1), ("free", 0), ("alloc", 1, 50 * MIB)], 0, "60 MiB was free in private pools"),
    ],
)
def test_the_live_tensors_are_not_blamed_for_another_cause(events, free_mib, cause):
    _, report = verdicts(snapshot_of(events, [LOOP] * 2, free_mib * MIB, capacity_bytes=100 * MIB))
    assert cause in report.verdict
    assert "must ask for less" not in report.verdict


def test_free_memory_of_another_stream_is_named():
    events = [("alloc", 0, 70 * MIB, 1), ("free", 0), ("alloc", 1, 2 * MIB, 1), ("alloc", 2, 40 * MIB)]
    _, report = verdicts(snapshot_of(events, [LOOP] * 3, capacity_bytes=100 * MIB))
    assert "68 MiB was free in the caches of other streams" in report.failure_text


def test_weights_that_do_not_fit_get_no_search_for_a_batch():
    events = [("alloc", name, 40 * MIB) for name in range(3)]
    text, report = verdicts(snapshot_of(events, [MOVING] * 3, capacity_bytes=100 * MIB))
    assert text.startswith("Out of memory while the model is constructed")
    assert not report.fit_command


def test_a_run_that_fits_only_by_retries_says_so():
    rising = one_a_step([40, 60, 80])
    assert "The device was full once" in headline(AnalysedRun(run_of(rising, capacity_bytes=100 * MIB)))
    assert "full" not in headline(AnalysedRun(run_of(rising, capacity_bytes=180 * MIB)))


def test_gradients_and_state_are_known_by_how_long_they_live():
    events = [("alloc", name, 2 * MIB) for name in range(7)]
    events[6:6] = [("free", 5)]
    events[4:4] = [("free", 1)]
    events[3] = ("alloc", 3, 8_519_680)
    stacks = [FORWARD, BACKWARD, BACKWARD, BACKWARD, OPTIMIZER, OPTIMIZER, FORWARD]
    labels = [Category(number).label for number in snapshot_of(events, stacks).trace.category]
    assert labels == ["activations", "unknown", "gradients", "unknown", "optimizer state", "scratch", "activations"]


def test_an_exported_run_keeps_its_categories():
    run = run_of([("alloc", name, (9 - name) * MIB) for name in range(len(Category))])
    run = replace(run, trace=replace(run.trace, category=ints(Category)))
    reopened = open_snapshot(pickle.loads(snapshot_bytes(AnalysedRun(run))), "run.pickle")
    assert reopened.trace.category.tolist() == list(Category)


def test_an_optimizers_annotation_shows_training():
    run = run_of([("alloc", name, 40 * MIB) for name in range(3)], capacity_bytes=100 * MIB)
    run = replace(run, trace=replace(run.trace, phase=Interned.of(["Optimizer.step#AdamW.step", "forward", "forward"])))
    assert "Or recompute them" in advise(run, run.own_choice).remedies[0]


def test_fsdps_own_use_of_no_grad_does_not_rule_out_checkpointing(shared):
    run = open_file(shared / "snapshots" / "llama8b-fsdp-oom.pickle", "llama")
    assert "torch.utils.checkpoint" in advise(run, run.own_choice).remedies[0]


@pytest.mark.parametrize(
    ("file", "is_torch"),
    [
        ("/opt/pytorch/torch/nn/modules/linear.py", True),
        ("D:\\libs\\torch\\_tensor.py", True),
        ("/home/me/torch/model.py", False),
        ("/home/me/torch/utils/losses.py", False),
    ],
)
def test_torch_outside_site_packages_is_not_the_users_code(file, is_torch):
    assert source_line((Frame(file, 1, "forward"), *LOOP)).startswith("train.py:9") == is_torch


FULL = error(224, 24000, 10, 23400, 20)


def traceback(file, function, message=FULL):
    return f'Traceback (most recent call last):\n  File "{file}", line 9, in {function}\nRuntimeError: {message}\n'


@pytest.mark.parametrize(
    ("log", "activity"),
    [
        (traceback("/x/torch/nn/modules/module.py", "_apply"), "loading"),
        (traceback("/x/transformers/modeling_utils.py", "from_pretrained"), "loading"),
        (f"File ~/x/torch/optim/adam.py:148, in AdamW._init_group(self)\nOutOfMemoryError: {FULL}", "optimizer_state"),
        (traceback("C:\\x\\transformers\\generation\\utils.py", "generate"), "generating"),
        (traceback("net.py", "generate_mask"), None),
        (traceback("/x/torch/nn/modules/module.py", "_apply", "no such file") + traceback("net.py", "forward"), None),
    ],
)
def test_the_traceback_decides_how_to_use_less(log, activity):
    assert read_oom(log).activity == activity
    assert ("checkpointing" in advice(log)) == (activity is None)
    assert ("smaller batch is unlikely to help" in advice(log)) == (activity in ("loading", "optimizer_state"))


def test_the_error_that_was_raised_is_explained_before_one_that_was_only_printed():
    log = f"train.py:12 batch 256 failed: {error(40000, 24000, 20000, 3400, 20)}\n{traceback('net.py', 'forward')}"
    assert (read_oom(log).requested_bytes, explain(log).name) == (224 * MIB, "truly_full")


def test_a_full_card_names_the_processes_without_which_the_request_would_fit():
    listed = "Process 7 has 18.00 GiB memory in use. Process 8 has 61.00 GiB memory in use. "
    shared_card = explain(error(512, 81000, 100, 61440, 100, listed))
    assert "1 other process holds 18 GiB. With the card to itself" in shared_card.text
    assert "nvidia-smi" in shared_card.next_steps[0]
    assert "to itself" not in explain(error(30000, 81000, 100, 61440, 100, listed)).text


def test_the_only_listed_process_is_the_job_itself():
    log = error(1024, 40960, 200, 20480, 0, "Process 8 has 39.50 GiB memory in use. ")
    assert "This process itself holds 19.5 GiB" in explain(log).text


def test_a_nearly_full_card_leads_a_verdict_of_fragmentation():
    assert explain(error(496, 15100, 235, 14400, 330)).text.startswith("The card is nearly full")


def test_a_card_that_could_hold_everything_is_not_called_too_small():
    assert explain(error(8325, 11000, 8300, 640, 0)).text.startswith("The card has too little left")


def test_a_retry_is_placed_at_the_line_whose_request_emptied_the_cache(shared):
    """Every segment that this snapshot gives back carries that line's stack."""
    run = open_file(shared / "snapshots" / "nca-inference-oom-retry.pickle", "nca")
    assert "full once, at inference2_peso_oct.py:200," in headline(AnalysedRun(run))
