"""A verdict leads with the whole need, calls nothing a fix without a limit, and is the same on page and command."""

import json
from dataclasses import replace

import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.failure import failure_figures
from dashlab.analysis.findings import headline, peak_sentence
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.opening.placing import with_allocator
from dashlab.features.diagnosis.analysis.advice import advise
from dashlab.features.diagnosis.analysis.comparing import comparison_notes, fix_verdict
from dashlab.features.diagnosis.analysis.reordering import with_steps
from dashlab.features.diagnosis.analysis.side_by_side import compare
from dashlab.features.diagnosis.cli import commands
from dashlab.features.diagnosis.records.advice import Advise, Compare
from dashlab.features.report.content.page import report_html
from dashlab.features.report.content.replays import Replays
from dashlab.formats.run_writer import save_run
from dashlab.records.cards import CARDS
from dashlab.records.sizes import GIB, MIB
from dashlab.records.specs import Open, Replay
from dashlab.records.tasks import no_progress
from dashlab.records.trace import Category, Frame, Interned, ints
from tests.support.builders import one_a_step, run_of
from tests.support.site import QuickJobsOnly, control, open_site, said, type_text

LLAMA = "snapshots/llama8b-fsdp-oom.pickle"
ROUNDUP = "roundup_power2_divisions:2"


@pytest.fixture(scope="module")
def llama(shared):
    return open_file(shared / LLAMA, "llama")


def replayed(run, **changes):
    return AnalysedRun(with_allocator(run, replace(run.own_choice, **changes)))


def labelled(run, traits=(), **columns):
    columns = {name: ints(rows) if name == "category" else Interned.of(rows) for name, rows in columns.items()}
    return replace(run, source=replace(run.source, traits=list(traits)), trace=replace(run.trace, **columns))


@pytest.fixture(scope="module")
def too_large():
    """It fails on 64 MiB of activations, long before its peak of 75 GiB."""
    sizes = [15 * GIB, CARDS["rtx-4090"].capacity_bytes - 15 * GIB - 32 * MIB, 64 * MIB, 15 * GIB, 45 * GIB]
    events = [("step", {"seq": 8}), *(("alloc", name, size) for name, size in enumerate(sizes))]
    events[4:4] = [("free", 1), ("free", 2)]
    run = run_of(events, capacity_bytes=CARDS["rtx-4090"].capacity_bytes)
    kinds = [Category.WEIGHTS, *[Category.ACTIVATIONS] * 2, Category.GRADIENTS, Category.OPTIMIZER_STATE]
    run = labelled(run, ["training with adamw"], category=kinds)
    return replace(run, source=replace(run.source, requests="predicted", device="rtx-4090"))


def test_the_whole_need_leads_in_the_command_and_the_report(too_large, cli, tmp_path):
    lead = "Does not fit: it needs 75 GiB and the rtx-4090 has 23.1 GiB."
    save_run(too_large, path := tmp_path / "run.dashlab")
    text, report = cli("inspect", path)[1], advise(too_large, too_large.own_choice)
    assert text.splitlines()[1].startswith(lead)
    assert "optimizer state 45 GiB" in text
    assert report.verdict.startswith(lead)
    assert (report.failure.needs_bytes, report.failure.need_is_whole) == (75 * GIB, True)
    assert report.failure_text.startswith("The run needs 75 GiB, so it is 51.9 GiB short.")
    html = report_html(AnalysedRun(too_large), Replays(report, None, [])).decode()
    assert html.count(lead) == 2
    assert "enough bytes were free" not in text + html


def test_remedies_go_by_the_whole_need(too_large):
    report = advise(too_large, too_large.own_choice)
    assert [remedy.split(":")[0] for remedy in report.remedies] == ["Optimizer state", "Weights", "Gradients"]
    assert "No smaller batch would fit" in report.verdict
    assert not report.fit_command


def test_a_need_that_fits_is_told_from_one_that_does_not():
    events = [("alloc", 0, 60 * MIB), ("free", 0), ("alloc", 1, 20 * MIB), ("alloc", 2, 42 * MIB)]
    fragmented = AnalysedRun(run_of(events, capacity_bytes=72 * MIB))
    assert headline(fragmented).startswith("Does not fit, though tensors need only 62 MiB and the capacity is 72 MiB.")
    brimming = AnalysedRun(run_of(events, capacity_bytes=62 * MIB))
    assert headline(brimming).startswith("Does not fit: the capacity is 62 MiB, and tensors need nearly all of that.")
    capped = AnalysedRun(run_of(events, capacity_bytes=100 * MIB, memory_fraction=0.5))
    assert headline(capped).startswith("Does not fit: it needs 62 MiB and its memory fraction allows 50 MiB.")


def test_a_recording_that_failed_gives_only_a_least_need(llama):
    assert headline(AnalysedRun(llama)).startswith("Out of memory")
    assert headline(replayed(llama, capacity_bytes=24 * GIB)).startswith("Does not fit: it needs at least 37.7 GiB")


@pytest.mark.parametrize(
    ("traits", "phase", "function", "cut_short", "advised"),
    [
        (["inference"], "forward", "forward", False, False),
        (["inference"], "forward", "forward", True, False),
        ([], "forward", "forward", False, False),
        ([], "forward", "generate", True, False),
        ([], "forward", "forward", True, True),
        ([], "backward", "forward", False, True),
        (["training with adamw"], "forward", "forward", True, True),
    ],
)
def test_checkpointing_is_advised_only_where_there_may_be_a_backward_pass(traits, phase, function, cut_short, advised):
    run = run_of([("alloc", name, 40 * MIB) for name in range(3)], capacity_bytes=100 * MIB)
    run = labelled(run, traits, stack=[(Frame("net.py", 1, function),)] * 3)
    # A recording's table lists every phase, used or not.
    phases = Interned(ints([0] * 3), [phase, "optimizer"])
    run = replace(run, trace=replace(run.trace, phase=phases), device_free_bytes=[0] * cut_short)
    [remedy] = advise(run, run.own_choice).remedies
    assert ("checkpoint" in remedy) == advised


def test_no_limit_is_never_a_fix(llama):
    before, after = AnalysedRun(llama), replayed(llama, alloc_conf=ROUNDUP, capacity_bytes=None)
    choice = after.run.own_choice
    helped, fix = fix_verdict(before, after)
    assert helped is None
    notes = comparison_notes(before, compare(llama, [choice], False, no_progress))
    for text in (fix, headline(after), after.summary.warnings[0], advise(llama, choice).verdict, " ".join(notes)):
        assert "With no limit on memory" in text
        assert "gets past" not in text


def test_a_fix_is_confirmed_only_in_the_memory_that_the_job_had(llama):
    before, rounded = AnalysedRun(llama), replayed(llama, alloc_conf=ROUNDUP)
    assert round(failure_figures(rounded).short_by_bytes / MIB) == 2486
    assert fix_verdict(before, rounded)[0] is False
    assert fix_verdict(before, replayed(llama, alloc_conf=ROUNDUP, capacity_bytes=80 * GIB))[0] is None
    assert fix_verdict(before, replayed(llama, alloc_conf="expandable_segments:True"))[0] is True


def test_a_caught_request_stays_caught_in_another_order():
    trace = run_of(one_a_step([20, 900, 40])).trace
    reordered = with_steps(replace(trace, caught=trace.birth[1:2]), [1, 2, 0])
    assert reordered.size[reordered.birth == reordered.caught[0]].tolist() == [900 * MIB]


@pytest.mark.parametrize(
    ("function", "first_mib", "place"),
    [("__init__", 90, "in the model's constructor"), ("build", 90, "while the model is constructed"), ("build", 9, "")],
)
def test_a_peak_before_the_model_runs_says_so(function, first_mib, place):
    run = run_of([("alloc", 0, first_mib * MIB), ("free", 0), *one_a_step([20])])
    analysed = AnalysedRun(labelled(run, phase=["setup", "forward"], stack=[(Frame("net.py", 3, function),), ()]))
    assert (f"The peak lies {place}; running the model needs 20 MiB." in headline(analysed)) == bool(place)
    assert (place or "in step 1") in peak_sentence(analysed)


def test_a_real_constructors_peak_says_so(cli, tmp_path):
    (model := tmp_path / "net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.scale = torch.ones(2**22).mean().item()\n"
        "    def forward(self, x):\n"
        "        return x * self.scale\n"
    )
    assert "The peak lies in the model's constructor" in cli("run", model, "--input", "2,8")[1]


@pytest.fixture
def asked_by_command(cli, monkeypatch):
    asked, finish = [], commands.finish
    monkeypatch.setattr(commands, "finish", lambda spec, use_cache: asked.append(spec) or finish(spec, use_cache))

    def run(*arguments):
        result = json.loads(cli(*arguments, "--json")[1])
        return asked[-1], result

    return run


@pytest.fixture
def what_if(runner, monkeypatch, tmp_path):
    def open_page(path):
        monkeypatch.setenv("DASHLAB_OPEN", str(path.resolve()))
        jobs = QuickJobsOnly(runner, Open | Replay | Advise)
        site = open_site(jobs, monkeypatch, tmp_path, page="what-if")
        assert "Confirm a fix" in [tab.label for tab in site.tabs]
        return site, jobs.asked

    return open_page


def latest(asked, kind):
    return [job for job in asked if isinstance(job, kind)][-1]


def test_page_and_command_advise_alike_on_a_snapshot(what_if, asked_by_command, shared):
    site, asked = what_if(shared / LLAMA)
    assert latest(asked, Advise) == asked_by_command("advise", shared / LLAMA)[0]
    control(site, "Replay under other settings").set_value(True).run()
    control(site.sidebar, "PYTORCH_CUDA_ALLOC_CONF").set_value(ROUNDUP).run()
    job, report = asked_by_command("advise", shared / LLAMA, "--alloc-conf", ROUNDUP)
    assert latest(asked, Advise) == job
    assert round(report["failure"]["short_by_bytes"] / MIB) == 2486


def test_page_and_command_start_from_a_saved_runs_own_settings(what_if, asked_by_command, tmp_path):
    own = {"capacity_bytes": 300 * MIB, "torch_version": "2.11", "memory_fraction": 0.5, "empty_cache_every": 2}
    save_run(run_of(one_a_step([100, 200]), **own), path := tmp_path / "run.dashlab")
    site, asked = what_if(path)
    job, report = asked_by_command("advise", path)
    assert latest(asked, Advise) == job
    assert report["verdict"] in " ".join(said(site).split())  # it goes on below the heading
    assert latest(asked, Compare) == asked_by_command("compare", path)[0]
    assert control(site, "torch version").value == "2.11"  # under "Add your own"
    type_text(site, control(site, "Capacity for all"), "1GiB")
    assert latest(asked, Advise) == asked_by_command("advise", path, "--capacity", "1GiB")[0]
