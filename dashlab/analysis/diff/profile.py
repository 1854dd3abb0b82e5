"""The little that a diff needs of a run: who holds what at its peak, and which lines it has."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PureWindowsPath

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.answers.tree import NO_MODULE
from dashlab.analysis.diff.matching import SeenLine
from dashlab.analysis.failure import failure_figures
from dashlab.analysis.findings import provenance_line
from dashlab.analysis.holders import rows_of_the_need
from dashlab.analysis.owners import (
    Grouping,
    format_frame,
    holding,
    library_frame,
    place_of,
    shares,
    source_line,
    unnamed,
    users_first,
    with_code,
)
from dashlab.records.diffs.changes import DiffSide
from dashlab.records.outcomes import FailureFigures
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Source
from dashlab.records.trace import Frame, Ints, Shape, Stack, Trace

_PASSED_THROUGH = ("module.py", "functional.py", "_tensor.py")


@dataclass(frozen=True)
class PeakProfile:
    side: DiffSide
    source: Source
    choice: AllocatorChoice
    has_history: bool
    failure: FailureFigures | None
    was_cut_short: bool
    phase: str  # of the peak
    last_line: str  # whose allocation reached it
    shape: Shape  # of the peak's step
    categories: Counter[str]
    modules: Counter[str]
    operators: Counter[str]
    lines: dict[SeenLine, int]  # every line that allocates, with what it holds at the peak
    library_lines: dict[SeenLine, int]


def peak_profile(analysed: AnalysedRun, name: str = "") -> PeakProfile:
    """`name` takes the place of the run's own."""
    run, trace, moment = analysed.run, analysed.trace, analysed.peak_moment
    if analysed.fails and analysed.placement.origin == "replayed":  # what it skipped would look like a saving
        rows, moment = rows_of_the_need(trace)
    else:
        rows = holding(trace, analysed.state(moment))
    step, last_row = trace.step_at(moment), int(np.searchsorted(trace.birth, moment, side="right")) - 1
    modules = _held(trace, rows, "module")
    outside = modules.pop(unnamed("module"), 0)
    if any(trace.module.values):  # a snapshot names none
        modules[NO_MODULE] = outside
    operators = _held(trace, rows, "operator")
    del operators[unnamed("operator")]
    own_frames = [users_first(stack)[0] if stack else None for stack in trace.stack.values]
    lines, requested_bytes = _lines(trace, rows, own_frames, format_frame), int(trace.size[rows].sum())
    return PeakProfile(
        side=DiffSide(
            name=name or run.source.name,
            requested_bytes=requested_bytes,
            reserved_bytes=analysed.summary.peak_reserved_bytes,
            no_line_bytes=requested_bytes - sum(lines.values()),
            fails=analysed.fails,
            provenance=provenance_line(run),
        ),
        source=run.source,
        choice=analysed.placement.choice,
        has_history=analysed.has_history,
        failure=failure_figures(analysed),
        was_cut_short=run.was_cut_short,
        phase=trace.phase[last_row] if moment else "",
        last_line=source_line(trace.stack[last_row]) if moment else "",
        shape=trace.shapes[step] if 0 <= step < len(trace.shapes) else {},
        categories=_held(trace, rows, "category"),
        modules=modules,
        operators=operators,
        lines=lines,
        library_lines=_lines(trace, rows, list(map(library_frame, trace.stack.values)), place_of),
    )


def _held(trace: Trace, rows: Ints, by: Grouping) -> Counter[str]:
    return Counter({share.name: share.bytes for share in shares(trace, rows, by, fold_layers=True)})


def _lines(trace: Trace, rows: Ints, frames: list[Frame | None], place: Callable[[Frame], str]) -> dict[SeenLine, int]:
    """`frames` has the one that counts for each of the trace's stacks."""
    held = np.bincount(trace.stack.codes[rows], trace.size[rows], len(frames))
    stacks, first_rows = np.unique(trace.stack.codes, return_index=True)
    by_name: dict[str, SeenLine] = {}
    lines: Counter[SeenLine] = Counter()
    for row, stack in sorted(zip(first_rows.tolist(), stacks.tolist(), strict=True)):
        if frame := frames[stack]:
            line = SeenLine(
                file=PureWindowsPath(frame.file).name,
                number=frame.line,
                function=frame.function,
                code=frame.code,
                name=with_code(frame, place),
                operator=trace.operator[row],
                first_bytes=int(trace.size[row]),
                callee=_callee(trace.stack.values[stack], frame),
            )
            lines[by_name.setdefault(line.name, line)] += int(held[stack])
    return dict(lines)


def _callee(stack: Stack, frame: Frame) -> str:
    """By its file, since a snapshot also has the frames of torch.nn.functional, which a run leaves out."""
    inner = (PureWindowsPath(called.file) for called in stack[: stack.index(frame)])
    return next((file.name for file in inner if file.suffix == ".py" and file.name not in _PASSED_THROUGH), "")
