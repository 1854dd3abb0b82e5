"""Holds a test's run against its limit, its card and its baseline, and says what changed if it fails."""

import os
from dataclasses import replace
from pathlib import Path

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.answers.gate import Gate, why_unchecked
from dashlab.analysis.answers.listing import assumption_lines, brief_lines
from dashlab.analysis.diff.changes import diff_of
from dashlab.analysis.diff.profile import peak_profile
from dashlab.analysis.diff.sentences import diff_lines
from dashlab.analysis.failure import need_sentence
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.usage import floor_bytes
from dashlab.formats.run_writer import save_run
from dashlab.public.pytest_plugin.job import NEW_BASELINE, PASSED_RUN, MarkedTest, MemoryMark
from dashlab.records.diffs.changes import RunDiff
from dashlab.records.errors import InputError
from dashlab.records.messages import plain
from dashlab.records.run import ONE_STEP_OF_TRAINING, Run
from dashlab.records.sizes import format_size as size
from dashlab.records.trace import Interned

_UPDATE = "run pytest with --dashlab-update"
_MOVE_IT = "Move its model and inputs to 'cuda'."
_OTHER_THREADS = "On the CPU, only the test's own thread is followed."


def judge(analysed: AnalysedRun, job: MarkedTest, folder: Path, root: Path) -> tuple[str, str]:
    """A sentence with its figures, and the text of its failure or nothing. It leaves the runs to keep in `folder`."""
    figure, problem = _figure(analysed), _breach(analysed, job.mark)
    baseline = _earlier(job.baseline, "the baseline") if job.mark.has_baseline else None
    if job.mark.has_baseline and not problem:
        if not job.updates:
            problem = _against_baseline(analysed, baseline, job)
        elif not (baseline and _is_comparable(baseline, analysed)) or _changed(_diff(baseline, analysed)):
            save_run(_with_paths_from(root, analysed.run), folder / NEW_BASELINE)
            figure += " Stored as its baseline."
    if not problem:
        save_run(analysed.run, folder / PASSED_RUN)
        return figure, ""
    earlier = baseline or _earlier(job.last_pass, "its last pass")
    if earlier and _is_comparable(earlier, analysed) and _changed(diff := _diff(earlier, analysed)):
        lines = [*diff_lines(diff), *(f"Warning: {text}" for text in diff.warnings)]
        lines += assumption_lines(analysed.run.assumptions)
    else:
        lines = brief_lines(analysed)[2:]  # without its verdict, which is about the card and not the limit
    return figure, plain("\n".join([problem, "", *lines]))


def _is_on_cpu(analysed: AnalysedRun) -> bool:
    return analysed.run.source.requests == "measured on CPU"


def _figure(analysed: AnalysedRun) -> str:
    source, need = analysed.run.source, size(floor_bytes(analysed.trace))
    if _is_on_cpu(analysed):
        return f"tensors peak at {need}, measured on the CPU."
    origin = f"predicted for {source.device}" if source.requests == "predicted" else source.requests
    reserved = "" if analysed.fails else f" and {size(analysed.summary.peak_reserved_bytes)} is reserved"
    doubt = f" {ONE_STEP_OF_TRAINING}" if ONE_STEP_OF_TRAINING in analysed.run.assumptions else ""
    return f"tensors need {need}{reserved}, {origin}.{doubt}"


def _breach(analysed: AnalysedRun, mark: MemoryMark) -> str:
    if reason := why_unchecked(analysed):
        return f"Cannot tell whether the test fits. {reason} {_MOVE_IT if mark.target else _OTHER_THREADS}"
    if _is_on_cpu(analysed) and not analysed.trace.birth.any():
        return f"Cannot tell whether the test fits. No tensor was allocated. {_OTHER_THREADS}"
    if mark.target and analysed.fails:
        return need_sentence(analysed)
    reserved = 0 if _is_on_cpu(analysed) else analysed.summary.peak_reserved_bytes  # the CPU reserves nothing
    return Gate(mark.limit_bytes).breach(reserved, floor_bytes(analysed.trace), ran_out=False)


def _against_baseline(analysed: AnalysedRun, baseline: AnalysedRun | None, job: MarkedTest) -> str:
    if baseline is None:
        state = "cannot be read" if Path(job.baseline).exists() else "does not exist"
        return f"The baseline {job.baseline} {state}. To store it, {_UPDATE}, and commit the file."
    if not _is_comparable(baseline, analysed):
        return f"The baseline is of another device: {_figure(baseline)} To replace it, {_UPDATE}."
    peaks = {"Tensors need": [floor_bytes(run.trace) for run in (baseline, analysed)]}
    if not _is_on_cpu(analysed):
        peaks["The reserved peak is"] = [run.summary.peak_reserved_bytes for run in (baseline, analysed)]
    for what, (before, now) in peaks.items():
        if now > (1 + job.mark.tolerance) * before:
            return (
                f"{what} {size(now)}, which is {size(now - before)} above the baseline of {size(before)}. "
                f"The tolerance is {100 * job.mark.tolerance:g}%. To accept the change, {_UPDATE}."
            )
    return ""


def _earlier(path: str, name: str) -> AnalysedRun | None:
    try:
        run = open_file(Path(path), name)
    except (InputError, OSError):
        return None
    return AnalysedRun(replace(run, source=replace(run.source, name=name)))


def _is_comparable(earlier: AnalysedRun, analysed: AnalysedRun) -> bool:
    old, new = earlier.run.source, analysed.run.source
    return old.requests == new.requests and (new.requests != "predicted" or old.device == new.device)


def _diff(earlier: AnalysedRun, analysed: AnalysedRun) -> RunDiff:
    return diff_of(peak_profile(earlier), peak_profile(analysed, "this run"))


def _changed(diff: RunDiff) -> bool:
    return diff.cause != "none"


def _with_paths_from(root: Path, run: Run) -> Run:
    """A baseline is committed, so it should not name its author's folders."""

    def relative(file: str) -> str:
        _, installed, rest = file.rpartition("site-packages")
        return installed + rest if installed else file.removeprefix(f"{root}{os.sep}")

    stacks = [tuple(frame._replace(file=relative(frame.file)) for frame in stack) for stack in run.trace.stack.values]
    return replace(run, trace=replace(run.trace, stack=Interned(run.trace.stack.codes, stacks)))
