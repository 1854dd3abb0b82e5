"""Turns a run with one step for each chunk into one with the script's own steps, and corrects its labels."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from dashlab.engine.scripts.steps import StepLayout
from dashlab.records.run import Resident, Run
from dashlab.records.trace import AFTER_STEPS, EVALUATION, NO_STEP, Bools, Category, Interned, Ints, Shape, Trace, ints

_CHUNK = "chunk"
_LONGEST_LIFE_OF_AN_INPUT = 3  # in steps; a loader may fetch ahead


def chunks_as_steps(chunks: int) -> tuple[Ints, list[Shape]]:
    """What to tell a tape. Each shape holds its chunk's number, since a tape that is full drops some."""
    return np.arange(chunks), [{_CHUNK: chunk} for chunk in range(chunks)]


def with_steps(run: Run, layout: StepLayout) -> Run:
    trace = run.trace
    if not trace.shapes or _CHUNK not in trace.shapes[0]:  # the tape lost its labels
        return run
    # An interruption can come after the tape has begun a chunk, and before the steps know of it.
    kept_chunks = np.minimum(ints(shape[_CHUNK] for shape in trace.shapes), len(layout.step_of_chunk) - 1)
    chunk = kept_chunks[np.maximum(trace.step, 0)]
    step_of_chunk = ints(layout.step_of_chunk)
    first, last = max(0, int(step_of_chunk[kept_chunks[0]])), int(step_of_chunk[kept_chunks[-1]])
    step = np.where(trace.birth > 0, np.maximum(step_of_chunk[chunk] - first, NO_STEP), NO_STEP)
    trace = replace(trace, step=step, shapes=layout.shapes[first : last + 1])

    is_input = trace.category == Category.INPUTS
    is_evaluation = np.isin(chunk, [call.chunk for call in layout.evaluations])
    trace = _in_phase(trace, is_input & _has_phase(trace, "forward", "other"), "inputs")
    trace = replace(trace, step=_steps_from_their_inputs(trace))
    trace = _in_phase(trace, (trace.step == NO_STEP) & _has_phase(trace, "other"), "setup")
    trace = _in_phase(trace, (chunk >= layout.steps_end) & _has_phase(trace, "other", "inputs"), AFTER_STEPS)
    trace = _in_phase(trace, is_evaluation & _has_phase(trace, "forward"), EVALUATION)
    trace = _without_lasting_inputs(trace)

    warnings = [warning for warning in run.warnings if not warning.startswith("Step 1 here is step")]
    if first:
        warnings.append(f"Step 1 here is step {first + 1:,} of the script.")
    resident = run.resident and _resident_by_step(run.resident, step_of_chunk[kept_chunks])
    return replace(run, trace=trace, resident=resident, warnings=warnings)


def _has_phase(trace: Trace, *phases: str) -> Bools:
    return trace.phase.where(lambda phase: phase in phases)


def _in_phase(trace: Trace, rows: Bools, phase: str) -> Trace:
    phases = list(dict.fromkeys([*trace.phase.values, phase]))
    codes = ints(phases.index(name) for name in trace.phase.values)[trace.phase.codes]
    return replace(trace, phase=Interned(np.where(rows, phases.index(phase), codes), phases))


def _steps_from_their_inputs(trace: Trace) -> Ints:
    """A step is noticed when the model is called, but it began where its first input was made."""
    step = trace.step.copy()
    in_module = trace.module.where(bool)
    is_earlier_work = in_module | _has_phase(trace, "setup", "backward", "optimizer") | (trace.birth == 0)
    is_input = trace.category == Category.INPUTS
    starts = np.searchsorted(trace.step, np.arange(-1, len(trace.shapes))).tolist()
    for number, (before, start) in enumerate(pairwise(starts)):
        gap = before + int(np.flatnonzero(is_earlier_work[before:start]).max(initial=-1)) + 1
        if is_input[gap:start].any():
            step[gap + int(is_input[gap:start].argmax()) : start] = number
    return step


def _without_lasting_inputs(trace: Trace) -> Trace:
    """What is made between two steps passes for the next one's input. If it outlasts several, it is something else."""
    last_step = np.searchsorted(trace.step_bounds, np.minimum(trace.death, trace.events), side="right") - 1
    lasts = (trace.category == Category.INPUTS) & (trace.step > 0)
    lasts &= last_step - trace.step >= _LONGEST_LIFE_OF_AN_INPUT
    # The last few that such a line made have had no time to last.
    lasts |= (trace.death > trace.events) & np.isin(trace.stack.codes, trace.stack.codes[lasts]) & (trace.step > 0)
    lasts &= trace.category == Category.INPUTS
    return _in_phase(replace(trace, category=np.where(lasts, Category.UNKNOWN, trace.category)), lasts, "other")


def _resident_by_step(resident: Resident, step_of_chunk: Ints) -> Resident:
    setup, *ends = (np.searchsorted(step_of_chunk, np.arange(step_of_chunk[-1] + 2)) - 1).tolist()
    return replace(
        resident,
        start_bytes=resident.after_step_bytes[setup] if setup >= 0 else resident.start_bytes,
        after_step_bytes=[resident.after_step_bytes[chunk] for chunk in ends],
        tensors_after_step_bytes=[resident.tensors_after_step_bytes[chunk] for chunk in ends],
    )
