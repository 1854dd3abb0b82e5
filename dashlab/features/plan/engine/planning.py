"""Predicts a job as it is, then under each change, and then under the combinations that the search asks for."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.assumptions import decisive_assumption
from dashlab.analysis.failure import allowed_bytes, fit_sentence, need_sentence
from dashlab.analysis.opening.placing import with_allocator
from dashlab.engine.recipes.blocks import blocks_in_python
from dashlab.engine.recipes.checkpointing import has_checkpointing_switch
from dashlab.engine.recipes.libraries import library
from dashlab.engine.running.stepper import open_stream
from dashlab.features.plan.analysis.changes import EXPANDABLE, MORE_GPUS, changes_for, sharded_over, splits_for
from dashlab.features.plan.analysis.edits import edited
from dashlab.features.plan.analysis.figures import RunFigures, cards_that_hold, figures_of, reserved_with_no_limit
from dashlab.features.plan.analysis.job import PlannedJob
from dashlab.features.plan.analysis.options import edit_of, option_of, ranked, title_of
from dashlab.features.plan.analysis.search import Combination, RungSearch, rungs_for, single_changes
from dashlab.features.plan.engine.forks import Forks
from dashlab.features.plan.engine.predictions import PassWork, figures_under, holding_cards, predicted, work_of_a_pass
from dashlab.features.plan.records import JobPlan, MakePlan, NotTried, PlanOption
from dashlab.formats.model_kind import Kind, model_kind
from dashlab.records import limits
from dashlab.records.cards import CARDS, has_bfloat16
from dashlab.records.errors import DashlabError, Flag, InputError
from dashlab.records.messages import Message
from dashlab.records.run import Run
from dashlab.records.shapes import format_shape
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress
from dashlab.workloads import SUGGESTED_SHAPES

_UNCHANGED: Combination = frozenset()
_SHARE_OF_THE_TIME = 0.9  # of a job's limit, so that a slow plan ends with what it has
_MOST_GPUS = 64
_CHANGE_THE_WORK = ("checkpoint", "chunked", "lora", "generate", "fsdp", MORE_GPUS)
_COMPILING = NotTried(
    "Use torch.compile",
    Message(("Compiling can take minutes, so it is predicted only when you ask", Flag("--compile dynamic"), ".")),
)


def make_plan(task: MakePlan, progress: ReportProgress, show: Callable[[JobPlan], None]) -> JobPlan:
    deadline = time.monotonic() + _SHARE_OF_THE_TIME * limits.JOB_SECONDS.value
    run, predictor = predicted(task.run, lambda fraction, text: progress(0.1 * fraction, text))
    model, stream = open_stream(task.run)
    job = PlannedJob(
        run=task.run,
        info=model.describe(),
        sizes=stream.dimensions,
        published_dtype=model.stated_dtype,
        has_batch_norm=any("batch_norm" in name for name in run.trace.operator.values),
        is_from_config=model_kind(model.path) == Kind.CONFIG,
        is_quantized=task.run.quantize != "off" or bool(model.stated_quantization),
        has_checkpointing_switch=has_checkpointing_switch(predictor.module),
        blocks=blocks_in_python(predictor.module),
    )
    del predictor  # and with it any weights that were read from a file
    # Each fork would read its own copy of a file's weights.
    return _Planner(job, run, progress, show, deadline, may_fork=not model.stored_weights).complete()


class _Planner:
    def __init__(
        self,
        job: PlannedJob,
        run: Run,
        progress: ReportProgress,
        show: Callable[[JobPlan], None],
        deadline: float,
        may_fork: bool,
    ) -> None:
        self._job, self._run, self._progress, self._show = job, run, progress, show
        self._forks = Forks(self._note_result, deadline, may_fork)
        self._changes, self._splits = changes_for(job), splits_for(job)
        self._unchanged = figures_of(analysed := AnalysedRun(run))
        self._verdict = _verdict(job, analysed, self._unchanged)
        self._figures: dict[Combination, RunFigures | None] = {_UNCHANGED: self._unchanged}
        self._refusals: dict[Combination, Message] = {}
        self._work: dict[Combination, PassWork] = {}
        self._listed: list[Combination] = []
        self._recommended: Combination | None = None
        self._cards: dict[int, list[str] | DashlabError | None] = {}  # by generation
        self._reserved_saved_bytes = 0
        self._fraction, self._doing = 0.1, "Predicting each change"

    def complete(self) -> JobPlan:
        self._report()
        with contextlib.suppress(InputError):  # each change that needs it will say what is missing
            library("peft" if self._job.run.train else "bitsandbytes", "A plan")  # here, and not once in each fork
        self._replay_with_expandable_segments()
        self._list_single_changes()
        self._add_other_cards()
        self._forks.finish(("figures", each) for each in self._listed if each not in self._figures)
        if not self._unchanged.fits:
            self._doing = "Searching for the least harmful combination that fits"
            self._follow_up_sharding()
            self._search()
        self._doing = "Counting FLOPs, and trying other cards"
        self._forks.finish_all()
        return self._plan()

    def _replay_with_expandable_segments(self) -> None:
        if change := self._changes.get(EXPANDABLE):
            replayed = with_allocator(self._run, edited(self._job.run, change.edit).placed_under)
            self._figures[frozenset([change])] = figures_of(AnalysedRun(replayed))
            self._reserved_saved_bytes = reserved_with_no_limit(self._run) - reserved_with_no_limit(replayed)

    def _list_single_changes(self) -> None:
        run = self._job.run
        for combination in single_changes(self._job, self._changes):
            self._list(combination)
        for split in self._splits[:1] + self._splits[-1:]:
            self._list(frozenset([split]))
        if run.train:
            self._list(frozenset([sharded_over(self._job, self._gpus_to_try())]))

    def _gpus_to_try(self) -> int:
        """The fewest, by doubling, over which the need would fit if all but the activations were shared evenly."""
        run, allowed = self._job.run, allowed_bytes(self._job.run.placed_under)
        shards = run.gpus if run.parallel == "fsdp" else 1
        whole_bytes = self._unchanged.fixed_bytes * shards
        gpus = 2 * run.gpus
        while 2 * gpus <= _MOST_GPUS and whole_bytes / gpus > allowed / 2:
            gpus *= 2
        return gpus

    def _list(self, combination: Combination) -> None:
        """Makes it one of the options."""
        if combination not in self._listed:
            self._listed.append(combination)
            self._add_prediction(combination)
            self._add_work(combination)

    def _add_prediction(self, combination: Combination) -> tuple[str, Combination] | None:
        """Its key, unless its figures are known. One trace serves with expandable segments and without."""
        if combination in self._figures:
            return None
        expandable = self._changes.get(EXPANDABLE)
        traced = combination - {expandable}
        other_choice = edited(self._job.run, expandable.edit).placed_under if expandable else None
        self._forks.add(("figures", traced), partial(figures_under, self._spec_of(traced), other_choice))
        return "figures", traced

    def _predict(self, combinations: list[Combination]) -> list[RunFigures | None]:
        self._forks.finish(filter(None, map(self._add_prediction, combinations)))
        return [self._figures[combination] for combination in combinations]

    def _follow_up_sharding(self) -> None:
        """More GPUs share no activations, so where those are too large they are checkpointed too."""
        checkpointing = frozenset(filter(None, [self._changes.get("checkpoint")]))
        for each in list(self._listed):
            is_sharded = any(change.kind == MORE_GPUS for change in each)
            if is_sharded and (figures := self._figures[each]) and not figures.fits:
                self._list(each | checkpointing)

    def _search(self) -> None:
        refused = {change for each in self._refusals if len(each) == 1 for change in each}
        changes = {kind: change for kind, change in self._changes.items() if change not in refused}
        harmless = [change for change in [*changes.values(), *self._splits] if change not in refused]
        search = RungSearch(harmless, self._figures, self._predict, allowed_bytes(self._job.run.placed_under))
        rungs = [
            rung for rung in rungs_for(self._job, changes) if not any(each <= rung for each in self._refusals if each)
        ]
        self._recommended = search.least_harmful(rungs)
        if nearest := self._recommended or search.with_all_harmless(rungs[-1]):
            self._list(nearest)

    def _add_work(self, combination: Combination) -> None:
        if counted := _that_change_the_work(combination):
            for each in (_UNCHANGED, counted):
                self._forks.add(("work", each), partial(work_of_a_pass, self._spec_of(each)))

    def _add_other_cards(self) -> None:
        """Cards of one generation have the same kernels. Those that lack the job's type are left out."""
        run = self._job.run
        uses_bfloat16 = "bfloat16" in (run.dtype, run.autocast)
        usable = [card for card in CARDS if has_bfloat16(card) or not uses_bfloat16]
        large_enough = [card for card in usable if CARDS[card].capacity_bytes >= self._unchanged.fixed_bytes]
        for generation, group in groupby(sorted(large_enough, key=_generation), _generation):
            if generation == _generation(run.target):
                self._cards[generation] = cards_that_hold(self._run, list(group))
            else:
                self._cards[generation] = None
                self._forks.add(("cards", generation), partial(holding_cards, run, list(group)))

    def _spec_of(self, combination: Combination) -> Record:
        return edited(self._job.run, edit_of(combination))

    def _note_result(self, key: tuple[str, Any], result: Any) -> None:
        purpose, subject = key
        is_refused = isinstance(result, DashlabError)
        if purpose == "cards":
            self._cards[subject] = result
        elif purpose == "figures":
            own, with_expandable = (None, None) if is_refused else result
            self._figures[subject] = own
            if expandable := self._changes.get(EXPANDABLE):
                self._figures[subject | {expandable}] = with_expandable
            if is_refused:
                self._refusals[subject] = Message(result.parts)
        elif not is_refused:
            self._work[subject] = result
        self._report()

    def _report(self) -> None:
        self._fraction = max(self._fraction, 0.9 * self._forks.share_done)
        self._show(self._plan())
        self._progress(self._fraction, self._doing)

    def _plan(self) -> JobPlan:
        options = {each: self._option(each, figures) for each in self._listed if (figures := self._figures.get(each))}
        recommended = options.get(self._recommended or _UNCHANGED)
        not_tried = [NotTried(title_of(each), self._refusals[each]) for each in self._listed if each in self._refusals]
        if self._job.run.compile == "off":
            not_tried.append(_COMPILING)
        for generation, error in self._cards.items():
            if isinstance(error, DashlabError):
                not_tried.append(NotTried(f"Use a card of compute capability {generation}", Message(error.parts)))
        holding = {card for cards in self._cards.values() if isinstance(cards, list) for card in cards}
        are_cards_known = bool(self._listed) and None not in self._cards.values()
        return replace(
            self._verdict,
            options=ranked(list(options.values()), recommended),
            recommended=recommended,
            not_tried=not_tried,
            cards=[card for card in CARDS if card in holding] if are_cards_known else None,
        )

    def _option(self, combination: Combination, figures: RunFigures) -> PlanOption:
        saved_bytes = self._unchanged.needs_bytes - figures.needs_bytes
        if [change.kind for change in combination] == [EXPANDABLE]:
            saved_bytes = self._reserved_saved_bytes
        extra_flops: float | None = 0.0
        communication_bytes = None
        if counted := _that_change_the_work(combination):
            own, before = self._work.get(counted), self._work.get(_UNCHANGED)
            extra_flops = self._extra_flops(counted, own, before) if own and before and before.flops else None
            communication_bytes = (own and own.communication_bytes) or None
        option = option_of(
            self._job, combination, figures, self._unchanged, saved_bytes, extra_flops, communication_bytes
        )
        return replace(option, costs=[*option.costs, *self._why_it_still_fails(combination, figures)])

    def _why_it_still_fails(self, combination: Combination, figures: RunFigures) -> list[str]:
        """Where it needs less than the card has."""
        if figures.fits or figures.needs_bytes > allowed_bytes(self._job.run.placed_under):
            return []
        expandable = self._changes.get(EXPANDABLE)
        mended = self._figures.get(combination | {expandable}) if expandable else None
        remedy = ["With expandable segments it fits."] if mended and mended.fits else []
        return ["Its tensors would fit, but it fails through fragmentation and rounding.", *remedy]

    def _extra_flops(self, counted: Combination, own: PassWork, before: PassWork) -> float:
        """For each sample."""
        job = self._job
        batch = int(edit_of(counted).shapes.get(job.batch_name, job.batch or 1))
        return own.flops * (job.batch or 1) / (before.flops * batch) - 1


def _verdict(job: PlannedJob, analysed: AnalysedRun, figures: RunFigures) -> JobPlan:
    """The plan before any change has been tried."""
    run = analysed.run
    sentence = fit_sentence(analysed) if figures.fits else need_sentence(analysed)
    shape = analysed.trace.shapes[0]
    unstated = {name: size for name, size in shape.items() if name not in job.run.stream.dimensions}
    if job.run.model in SUGGESTED_SHAPES:
        unstated = {name: size for name, size in unstated.items() if name not in SUGGESTED_SHAPES[job.run.model]}
    return JobPlan(
        model=run.source.name,
        traits=[*run.source.traits, *([f"{format_shape(unstated)} by default"] if unstated else [])],
        target=job.run.target,
        capacity_bytes=allowed_bytes(job.run.placed_under),
        fits=figures.fits,
        verdict=f"{sentence} {decisive_assumption(run.assumptions, not figures.fits)}".strip(),
        needs_bytes=figures.needs_bytes,
        peak_allocated_bytes=figures.peak_allocated_bytes,
        peak_reserved_bytes=figures.peak_reserved_bytes,
        categories=figures.categories,
        effective_batch=job.effective_batch(job.run),
        warnings=run.warnings,
        assumptions=run.assumptions,
    )


def _that_change_the_work(combination: Combination) -> Combination:
    return frozenset(change for change in combination if change.kind in _CHANGE_THE_WORK)


def _generation(card: str) -> int:
    """With no card, a prediction follows Ampere's kernels."""
    return CARDS[card].compute_capability if card else 8
