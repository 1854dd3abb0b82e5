"""Searches for changes that replay shows to help, and ranks them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dashlab.allocators.replay import replay
from dashlab.allocators.settings import parse_alloc_conf, split_alloc_conf
from dashlab.analysis.explored import Explored
from dashlab.analysis.failure import failure_figures, failure_sentence
from dashlab.analysis.findings import peak_sentence
from dashlab.analysis.growth import find_growth
from dashlab.analysis.oom import EXPANDABLE_CAVEAT
from dashlab.analysis.opening import with_allocator
from dashlab.analysis.recorded_settings import EXPANDABLE_IGNORED
from dashlab.analysis.reordering import with_steps
from dashlab.analysis.usage import wanted_over_time
from dashlab.analysis.what_if import Progress, outcome_of, with_setting
from dashlab.records.outcomes import Advice, Outcome, Report
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.shapes import format_shape, varying_dimensions
from dashlab.records.sizes import MIB
from dashlab.records.sizes import format_size as size
from dashlab.records.trace import Trace

_SEARCHED = {
    "expandable_segments": ["True"],
    "roundup_power2_divisions": ["2", "4", "8", "16"],
    "max_split_size_mb": ["32", "128", "512"],
}
_LEAST_SAVING_SHARE, _LEAST_SAVING_BYTES = 0.005, 2 * MIB
_SMALL_SAVING_SHARE = 0.05


@dataclass(frozen=True)
class _Change:
    family: str  # only the best of each is advised
    text: str
    paste: str
    choice: AllocatorChoice
    steps: list[int] | None = None
    caveat: str = ""


def advise(run: Run, choice: AllocatorChoice, progress: Progress = lambda fraction, text: None) -> Report:
    current = Explored(run if choice == run.placement.choice else with_allocator(run, choice))
    actual = outcome_of(current.run)
    # Starting from an empty allocator tidies a recording by itself, and no change deserves the credit for that.
    tidy = _replayed(run, run.trace, choice) if current.placement.origin == "recorded" else actual
    changes = [*_settings(run, choice), *_habits(run.trace, choice)] if run.trace.events else []

    best: dict[str, tuple[_Change, Outcome]] = {}
    for index, change in enumerate(changes):
        progress(index / len(changes), f"Trying: {change.text}")
        outcome = _replayed(run, with_steps(run.trace, change.steps) if change.steps else run.trace, change.choice)
        if _helps(outcome, actual, tidy) and (
            change.family not in best or _rank(outcome) < _rank(best[change.family][1])
        ):
            best[change.family] = change, outcome
    advice = [
        Advice(
            change.text,
            change.paste,
            outcome.peak_reserved_bytes,
            min(actual.peak_reserved_bytes, tidy.peak_reserved_bytes) - outcome.peak_reserved_bytes,
            outcome.driver_allocations,
            outcome.driver_allocations - tidy.driver_allocations,
            outcome.ooms,
            change.choice.alloc_conf if change.choice.alloc_conf != choice.alloc_conf else None,
            change.caveat,
        )
        for change, outcome in sorted(best.values(), key=lambda pair: _rank(pair[1]))
    ]
    failure = failure_figures(current)
    verdict = _verdict(current, advice, len(changes), restart_passes=actual.ooms > 0 and not tidy.ooms)
    return Report(
        verdict,
        advice,
        actual,
        len(changes),
        find_growth(current),
        failure,
        failure_sentence(failure) if failure else "",
    )


def _replayed(run: Run, trace: Trace, choice: AllocatorChoice) -> Outcome:
    return outcome_of(replace(run, trace=trace, placement=replay(trace, choice)))


def _rank(outcome: Outcome) -> tuple[int, int, int]:
    return outcome.ooms, outcome.peak_reserved_bytes, outcome.driver_allocations


def _helps(outcome: Outcome, actual: Outcome, tidy: Outcome) -> bool:
    """A failed request is skipped, which lowers the peak. So a change that still fails never counts."""
    if outcome.ooms:
        return False
    if actual.ooms and tidy.ooms:
        return True
    before = min(baseline.peak_reserved_bytes for baseline in (actual, tidy) if not baseline.ooms)
    return before - outcome.peak_reserved_bytes >= max(_LEAST_SAVING_BYTES, _LEAST_SAVING_SHARE * before)


def _settings(run: Run, choice: AllocatorChoice) -> Iterator[_Change]:
    if choice.allocator != "caching":
        return
    now, stated = parse_alloc_conf(choice.alloc_conf), dict(split_alloc_conf(choice.alloc_conf))
    for key, values in _SEARCHED.items():
        if key == "expandable_segments" and EXPANDABLE_IGNORED in run.warnings:
            continue
        for value in [*[None] * (key in stated), *values]:
            if key == "max_split_size_mb" and value and int(value) * MIB < now.large_segment_bytes:
                continue
            changed = with_setting(choice, key, value)
            if parse_alloc_conf(changed.alloc_conf) != now:
                paste = f"export PYTORCH_CUDA_ALLOC_CONF='{changed.alloc_conf}'"
                caveat = EXPANDABLE_CAVEAT * (key == "expandable_segments" and bool(value))
                yield _Change(key, f"Set {key}:{value}" if value else f"Remove {key}", paste, changed, caveat=caveat)


def _habits(trace: Trace, choice: AllocatorChoice) -> Iterator[_Change]:
    steps = list(range(len(trace.shapes)))
    if len(steps) > 1 and not choice.empty_cache_every and len(trace.empty_cache) < len(steps) - 1:
        yield _Change(
            "empty_cache",
            "Empty the cache before each step",
            "torch.cuda.empty_cache()",
            replace(choice, empty_cache_every=1),
            caveat="Each call waits for the GPU, and the memory must then be taken from the driver again.",
        )
    if not varying_dimensions(trace.shapes):
        return
    falling = sorted(steps, key=lambda step: -math.prod(trace.shapes[step].values()))
    if falling != steps:
        caveat = "In training, a sorted order changes what the model learns."
        paste = "batches = sorted(batches, key=lambda batch: batch.numel(), reverse=True)"
        yield _Change("order", "Run the steps from largest to smallest", paste, choice, falling, caveat)
    largest = max(0, trace.step_at(int(np.argmax(wanted_over_time(trace)))))
    if trace.shapes[largest] != trace.shapes[0]:
        shape = format_shape(trace.shapes[largest])
        paste = f"step(largest_batch)  # {shape}; once, before the loop"
        yield _Change("warm-up", f"Warm up with one step at {shape}", paste, choice, [largest, *steps])


def _verdict(current: Explored, advice: list[Advice], tried: int, restart_passes: bool) -> str:
    summary = current.summary
    if not current.trace.events:
        return "With no history there is nothing to replay, so no change can be tested."
    if summary.ooms:
        ends = " The recording cannot show what the program would have asked for next." * (
            current.placement.origin == "recorded"
        )
        if restart_passes:
            return (
                "Replayed from an empty allocator, the same settings get past the failure, so what was cached before "
                f"the recording began had a part in it.{ends}"
            )
        if advice:
            return f"{advice[0].change}. In replay that gets past the failure.{ends}"
        return f"None of the {tried} changes tried gets past the failure. {peak_sentence(current)}"
    if not advice:
        return f"None of the {tried} changes tried lowers the reserved peak. {peak_sentence(current)}"
    first = advice[0]
    text = f"{first.change}. In replay, {size(first.peak_reserved_bytes)} is reserved, {size(first.saved_bytes)} less."
    if first.saved_bytes < _SMALL_SAVING_SHARE * summary.peak_reserved_bytes:
        text += f" That is little, so look to the tensors. {peak_sentence(current)}"
    return text


def price(advice: Advice) -> str:
    extra = advice.extra_driver_allocations
    return (
        f"{abs(extra):,} {'more' if extra > 0 else 'fewer'} driver call{'s' * (abs(extra) > 1)}"
        if extra
        else "no more driver calls"
    )
