"""Holds a run against a limit, as `--fail-above`, `--fail-on-oom` and the pytest marker do."""

from dataclasses import dataclass

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.failure import failure_figures
from dashlab.analysis.holders import short_name
from dashlab.analysis.usage import floor_bytes
from dashlab.records.run import NO_TRAINING_SEEN
from dashlab.records.sizes import format_size


@dataclass(frozen=True)
class Gate:
    most_bytes: int | None = None
    fails_on_oom: bool = False

    def __bool__(self) -> bool:
        return self.most_bytes is not None or self.fails_on_oom

    def breach(self, reserved_bytes: int, needs_bytes: int, ran_out: bool) -> str:
        """A sentence, or nothing. Requests that fail are not in the reserved peak, so the need counts too."""
        if self.fails_on_oom and ran_out:
            return "A request ran out of memory."
        for what, held in (("The reserved peak is", reserved_bytes), ("Tensors need", needs_bytes)):
            if self.most_bytes is not None and held > self.most_bytes:
                excess, limit = format_size(held - self.most_bytes), format_size(self.most_bytes)
                return f"{what} {format_size(held)}, which is {excess} above the limit of {limit}."
        return ""

    def breach_by(self, analysed: AnalysedRun) -> str:
        if self.fails_on_oom and (failure := failure_figures(analysed)):
            step = f" in step {failure.step:,}" if failure.step else ""
            place = f" at {short_name(failure.line)}" if failure.line else ""
            return f"A request for {format_size(failure.requested_bytes)} ran out of memory{step}{place}."
        return self.breach(analysed.summary.peak_reserved_bytes, floor_bytes(analysed.trace), analysed.fails)

    def weakness(self, analysed: AnalysedRun) -> str:
        """Why passing it shows little, if that is so."""
        if not analysed.has_history:
            return "The snapshot has no history, so only its final state was checked."
        placement = analysed.placement
        if self.fails_on_oom and placement.origin == "replayed" and placement.choice.capacity_bytes is None:
            return "With no limit on memory no request can fail. Give --capacity or --target."
        return ""


def why_unchecked(analysed: AnalysedRun) -> str:
    """A sentence if the run lacks the work that a limit is meant for, or else nothing."""
    source = analysed.run.source
    if source.requests == "predicted" and not len(analysed.trace):
        return "Nothing was put on the GPU."
    if analysed.has_history and not len(analysed.trace):
        return "No tensor was allocated."
    if NO_TRAINING_SEEN in source.traits:
        return "The script was stopped before its training began."
    return source.error
