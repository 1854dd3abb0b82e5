"""Finds the least harmful combination of changes that fits, in few predictions.

Changes that alter the results are taken a rung at a time. On each rung, those that do not are all added, and are then
taken away again, the dearest first, for as long as the job still fits.
"""

from collections.abc import Callable, Iterator

from dashlab.features.plan.analysis.changes import EXPANDABLE, SPLIT, Change
from dashlab.features.plan.analysis.figures import RunFigures
from dashlab.features.plan.analysis.job import PlannedJob

Combination = frozenset[Change]
# Predicts them all, perhaps side by side. None stands for one that does not suit the model.
Predict = Callable[[list[Combination]], list[RunFigures | None]]

_DEAREST_FIRST = ("checkpoint", SPLIT, "chunked", "static", "sdpa", EXPANDABLE, "fused")
_TRAINING_RUNGS = (
    (),
    ("autocast",),
    ("8-bit optimizer",),
    ("autocast", "8-bit optimizer"),
    ("half",),
    ("half", "8-bit optimizer"),
    ("lora",),
    ("lora", "half"),
    ("lora", "half", "autocast", "int8"),
    ("lora", "half", "autocast", "nf4"),
)
_INFERENCE_RUNGS = ((), ("half",), ("half", "int8"), ("half", "nf4"))


def single_changes(job: PlannedJob, changes: dict[str, Change]) -> Iterator[Combination]:
    """Each change, with those that it is always used with."""
    for kind, change in changes.items():
        if kind in ("int8", "nf4"):
            # Quantized weights cannot be trained, and peft makes the rest float32 and expects checkpointing.
            others = ("half", "lora", "autocast", "checkpoint")
            yield frozenset([change, *(changes[other] for other in others if other in changes)])
        elif kind != "autocast" or job.computes_in_float32:
            yield frozenset([change])


def rungs_for(job: PlannedJob, changes: dict[str, Change]) -> list[Combination]:
    """From the least harmful to the most."""
    rungs: list[tuple[str, ...]] = list(_TRAINING_RUNGS if job.run.train else _INFERENCE_RUNGS)
    if job.is_published_in_half:  # frozen float32 weights would hold nothing more than the published ones
        rungs = [rung if job.run.train and "lora" not in rung else (*rung, "half") for rung in rungs]
    if job.half_type == "float16" and job.run.train and not job.run.lora:  # AdamW's updates underflow in it
        rungs = [rung for rung in rungs if "half" not in rung or "lora" in rung]
    if not job.computes_in_float32:
        rungs = [rung for rung in rungs if "autocast" not in rung or "lora" in rung]
    if "fsdp" in changes:  # the GPUs are there already
        rungs = [rungs[0], *((*rung, "fsdp") for rung in rungs)]
    return list(dict.fromkeys(frozenset(changes[kind] for kind in rung if kind in changes) for rung in rungs))


class RungSearch:
    """`known` has the figures of all that has been predicted, and `predict` adds to it."""

    def __init__(
        self, harmless: list[Change], known: dict[Combination, RunFigures | None], predict: Predict, allowed_bytes: int
    ) -> None:
        """`harmless` may hold several strengths of a kind, the mildest first."""
        self._known, self._predict, self._allowed_bytes = known, predict, allowed_bytes
        kinds = {kind: [change for change in harmless if change.kind == kind] for kind in _DEAREST_FIRST}
        found = [strengths for strengths in kinds.values() if strengths]
        self._kinds = sorted(found, key=lambda strengths: strengths[0].effect == "same results")

    def least_harmful(self, rungs: list[Combination]) -> Combination | None:
        for rung in rungs:
            figures = self._known.get(rung)
            if figures and figures.fits:
                return rung
            if not (figures and figures.fixed_bytes > self._allowed_bytes) and (found := self._cheapest_on(rung)):
                return found
        return None

    def with_all_harmless(self, rung: Combination) -> Combination:
        return rung | {strengths[-1] for strengths in self._kinds_beside(rung)}

    def _kinds_beside(self, rung: Combination) -> list[list[Change]]:
        """Those that edit nothing which the rung does, as two optimizers would."""
        taken = {name for change in rung for name in change.edit.run}
        return [strengths for strengths in self._kinds if not taken & set(strengths[0].edit.run)]

    def _cheapest_on(self, rung: Combination) -> Combination | None:
        kinds, fullest = self._kinds_beside(rung), self.with_all_harmless(rung)
        if kinds:  # the two likeliest answers, which often settle all else
            self._predict([rung | {kinds[0][-1]}, fullest - {kinds[0][-1]}])
        # A change can add memory, so what is inferred is confirmed, and failing that each step is predicted.
        for fits in (lambda each: self._seems_to_fit(each, rung), self._fits):
            if not fits(fullest):
                break
            if self._fits(found := _pruned(fullest, kinds, fits)):
                return found
        return None

    def _fits(self, combination: Combination) -> bool:
        (figures,) = self._predict([combination])
        return bool(figures and figures.fits)

    def _seems_to_fit(self, combination: Combination, rung: Combination) -> bool:
        """With no prediction, if fewer changes fit already or the fixed part is too large."""
        if combination not in self._known:
            for other, figures in self._on_rung(rung):
                if figures.fits and _includes(combination, other):
                    return True
                if figures.fixed_bytes > self._allowed_bytes:
                    return False
        return self._fits(combination)

    def _on_rung(self, rung: Combination) -> Iterator[tuple[Combination, RunFigures]]:
        harmless = {change for strengths in self._kinds for change in strengths}
        for combination, figures in self._known.items():
            if figures and combination - harmless == rung:
                yield combination, figures


def _pruned(combination: Combination, kinds: list[list[Change]], fits: Callable[[Combination], bool]) -> Combination:
    """Each kind at its mildest strength that fits, found by bisection, or left out."""
    for strengths in kinds:
        others = combination - {strengths[-1]}
        if fits(others):
            combination = others
            continue
        failing, fitting = -1, len(strengths) - 1
        while fitting - failing > 1:
            middle = (failing + fitting) // 2
            failing, fitting = (failing, middle) if fits(others | {strengths[middle]}) else (middle, fitting)
        combination = others | {strengths[fitting]}
    return combination


def _includes(more: Combination, fewer: Combination) -> bool:
    strengths = {change.kind: change.strength for change in more}
    return all(strengths.get(change.kind, -1) >= change.strength for change in fewer)
