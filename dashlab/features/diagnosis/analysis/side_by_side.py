"""Replays one trace under several allocators and settings."""

from dataclasses import replace

from dashlab.allocators.replay import ALLOCATORS
from dashlab.analysis.opening.placing import with_allocator
from dashlab.analysis.usage import floor_bytes
from dashlab.analysis.what_if import from_empty, outcome_of, smallest_capacity_of
from dashlab.features.diagnosis.records.advice import Comparison
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.tasks import ReportProgress


def usual_choices(current: AllocatorChoice) -> list[AllocatorChoice]:
    """The current choice, the settings that people try first, and the other allocators."""
    confs = ["", "expandable_segments:True", "roundup_power2_divisions:4", "max_split_size_mb:128"]
    choices = [current, *(replace(current, allocator="caching", alloc_conf=conf) for conf in confs)]
    choices += [replace(current, allocator=name, alloc_conf="") for name in ALLOCATORS if name != "caching"]
    return list(dict.fromkeys(choices))


def compare(run: Run, choices: list[AllocatorChoice], find_capacity: bool, progress: ReportProgress) -> Comparison:
    outcomes = []
    for index, choice in enumerate(choices):
        progress(index / len(choices), f"Replaying through the {choice}")
        if run.whole:
            outcome = outcome_of(run) if choice == run.placement.choice else from_empty(run, run.trace, choice)
        else:
            outcome = outcome_of(with_allocator(run, choice), with_headroom=run.was_cut_short)
        if find_capacity:
            outcome = replace(outcome, smallest_capacity_bytes=smallest_capacity_of(run, choice))
        outcomes.append(outcome)
    own = run.placement.choice
    fresh_start = from_empty(run, run.trace, own) if run.placement.origin == "recorded" and own in choices else None
    return Comparison(floor_bytes(run.trace), outcomes, fresh_start)
