"""Searches for changes that replay shows to help, and ranks them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dashlab.allocators.settings import parse_alloc_conf, split_alloc_conf
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.failure import failure_figures, failure_sentence, unmet_need
from dashlab.analysis.growth import find_growth
from dashlab.analysis.holders import main_holders
from dashlab.analysis.opening.placing import with_allocator
from dashlab.analysis.opening.recorded_settings import EXPANDABLE_IGNORED
from dashlab.analysis.usage import wanted_over_time
from dashlab.analysis.what_if import from_empty, outcome_of, with_setting
from dashlab.analysis.whole.numbers import with_event_number
from dashlab.features.diagnosis.analysis.messages.steps import EXPANDABLE_CAVEAT
from dashlab.features.diagnosis.analysis.remedies import fit_command, plan_command, remedies
from dashlab.features.diagnosis.analysis.trials import try_change
from dashlab.features.diagnosis.analysis.verdict import verdict
from dashlab.features.diagnosis.records.advice import Advice, Report
from dashlab.records.outcomes import Outcome
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.shapes import format_shape, varying_dimensions
from dashlab.records.sizes import MIB
from dashlab.records.tasks import ReportProgress, no_progress
from dashlab.records.trace import Category

_SEARCHED = {
    "expandable_segments": ["True"],
    "roundup_power2_divisions": ["2", "4", "8", "16"],
    "max_split_size_mb": ["32", "128", "512"],
}
_LEAST_SAVING_SHARE, _LEAST_SAVING_BYTES = 0.005, 2 * MIB


@dataclass(frozen=True)
class _Change:
    family: str  # only the best of each is advised
    text: str
    paste: str
    choice: AllocatorChoice
    steps: list[int] | None = None
    caveat: str = ""


def advise(run: Run, choice: AllocatorChoice, progress: ReportProgress = no_progress) -> Report:
    current = AnalysedRun(run if choice == run.placement.choice else with_allocator(run, choice))
    actual = outcome_of(current.run)
    # Starting from an empty allocator tidies a recording by itself, and no change deserves the credit for that.
    recorded = current.placement.origin == "recorded" and current.has_history
    fresh = from_empty(run, run.trace, choice) if recorded else actual
    changes = [*_settings(run, choice), *_program_changes(run, choice)] if current.has_history else []

    best: dict[str, tuple[_Change, Outcome]] = {}
    for index, change in enumerate(changes):
        progress(index / len(changes), f"Trying: {change.text}")
        outcome = try_change(run, change.choice, change.steps, with_headroom=actual.ooms > 0)
        if not (outcome and _helps(outcome, actual, fresh)):
            continue
        if change.family not in best or _rank_in_family(outcome) < _rank_in_family(best[change.family][1]):
            best[change.family] = change, outcome
    advice = [
        Advice(
            change=change.text,
            paste=change.paste,
            peak_reserved_bytes=outcome.peak_reserved_bytes,
            saved_bytes=min(actual.peak_reserved_bytes, fresh.peak_reserved_bytes) - outcome.peak_reserved_bytes,
            driver_allocations=outcome.driver_allocations,
            extra_driver_allocations=outcome.driver_allocations - fresh.driver_allocations,
            ooms=outcome.ooms,
            alloc_conf=change.choice.alloc_conf if change.choice.alloc_conf != choice.alloc_conf else None,
            caveat=change.caveat,
            headroom_bytes=outcome.headroom_bytes,
        )
        for change, outcome in sorted(best.values(), key=lambda pair: _rank(pair[1]))
    ]
    failure, holders, need = failure_figures(current), main_holders(current), unmet_need(current)
    return Report(
        verdict=verdict(run, current, advice, len(changes), restart_passes=actual.ooms > 0 and not fresh.ooms),
        advice=advice,
        baseline=actual,
        changes_tried=len(changes),
        growth=find_growth(current),
        failure=failure and with_event_number(failure, current.trace),
        failure_text=failure_sentence(failure) if failure else "",
        fresh_start=fresh if recorded else None,
        holders=with_event_number(holders, current.trace),
        remedies=remedies(current, failure, need or holders) if failure else [],
        fit_command=fit_command(current, need or holders) if failure else "",
        plan_command=plan_command(current) if failure else "",
        need=need and with_event_number(need, current.trace),
    )


def _rank(outcome: Outcome) -> tuple[int, int, int]:
    return outcome.ooms, outcome.peak_reserved_bytes, outcome.driver_allocations


def _rank_in_family(outcome: Outcome) -> tuple[int, ...]:
    """On a full card every value of one setting reserves nearly the capacity, so the room left says more."""
    return -(outcome.headroom_bytes or 0), *_rank(outcome)


def _helps(outcome: Outcome, actual: Outcome, fresh: Outcome) -> bool:
    """A failed request is skipped, which lowers the peak. So a change that still fails never counts."""
    if outcome.ooms:
        return False
    if actual.ooms and fresh.ooms:
        return True
    before = min(baseline.peak_reserved_bytes for baseline in (actual, fresh) if not baseline.ooms)
    return before - outcome.peak_reserved_bytes >= max(_LEAST_SAVING_BYTES, _LEAST_SAVING_SHARE * before)


def _settings(run: Run, choice: AllocatorChoice) -> Iterator[_Change]:
    if choice.allocator != "caching":
        return
    now, stated = parse_alloc_conf(choice.alloc_conf), dict(split_alloc_conf(choice.alloc_conf))
    for key, values in _SEARCHED.items():
        if key == "expandable_segments" and EXPANDABLE_IGNORED in run.warnings:
            continue
        candidates: list[str | None] = [*values]
        if key in stated:
            candidates.insert(0, None)  # which removes the setting
        for value in candidates:
            if key == "max_split_size_mb" and value and int(value) * MIB < now.large_segment_bytes:
                continue
            changed = with_setting(choice, key, value)
            if parse_alloc_conf(changed.alloc_conf) == now:
                continue
            caveat = EXPANDABLE_CAVEAT if key == "expandable_segments" and value else ""
            yield _setting_change(key, f"Set {key}:{value}" if value else f"Remove {key}", changed, caveat)
            # A setting that is in force can spoil one that works alone.
            if value and (others := [other for other in _SEARCHED if other != key and other in stated]):
                for other in others:
                    changed = with_setting(changed, other, None)
                yield _setting_change(key, f"Set {key}:{value} in place of {' and '.join(others)}", changed, caveat)


def _setting_change(family: str, text: str, choice: AllocatorChoice, caveat: str) -> _Change:
    return _Change(family, text, f"export PYTORCH_CUDA_ALLOC_CONF='{choice.alloc_conf}'", choice, caveat=caveat)


def _program_changes(run: Run, choice: AllocatorChoice) -> Iterator[_Change]:
    trace, steps = run.trace, list(range(run.trace.stream_steps))
    if len(steps) > 1 and not choice.empty_cache_every and len(trace.empty_cache) < len(steps) - 1:
        yield _Change(
            "empty_cache",
            "Empty the cache before each step",
            "torch.cuda.empty_cache()",
            replace(choice, empty_cache_every=1),
            caveat="Each call waits for the GPU, and the memory must then be taken from the driver again.",
        )
    if not (len(run.whole.shapes) > 1 if run.whole else varying_dimensions(trace.shapes)):
        return
    volumes = run.whole.step_shapes().volumes().tolist() if run.whole else [math.prod(s.values()) for s in trace.shapes]
    falling = sorted(steps, key=lambda step: -volumes[step])
    if falling != steps:
        caveat = "In training, a sorted order changes what the model learns."
        paste = "batches = sorted(batches, key=lambda batch: batch.numel(), reverse=True)"
        yield _Change(
            family="order",
            text="Run the steps from largest to smallest",
            paste=paste,
            choice=choice,
            # Its first step may run before the optimizer has its state, which a longer job's largest would not.
            steps=[falling[0], *falling] if Category.OPTIMIZER_STATE in trace.category else falling,
            caveat=caveat,
        )
    largest = max(0, trace.step_at(int(np.argmax(wanted_over_time(trace)))))
    if trace.shapes[largest] != trace.shapes[0]:
        shape = format_shape(trace.shapes[largest])
        paste = f"step(largest_batch)  # {shape}; once, before the loop"
        yield _Change(
            "warm-up", f"Warm up with one step at {shape}", paste, choice, [trace.step_number(largest) - 1, *steps]
        )
