"""Turns predicted combinations of changes into a plan's options, and ranks them."""

from dashlab.features.plan.analysis.changes import OFTEN_FAILS, Change
from dashlab.features.plan.analysis.edits import edited, flags_of, merged
from dashlab.features.plan.analysis.figures import RunFigures
from dashlab.features.plan.analysis.job import PlannedJob
from dashlab.features.plan.analysis.lines import Lines
from dashlab.features.plan.analysis.search import Combination
from dashlab.features.plan.records import EFFECTS, Edit, PlanOption
from dashlab.records.plurals import listed
from dashlab.records.sizes import format_beside_card

# The order in which a script makes them, which is also that of their titles.
_ORDER = (
    "half",
    "int8",
    "nf4",
    "lora",
    "checkpoint",
    "fsdp",
    "more GPUs",
    "fused",
    "8-bit optimizer",
    "autocast",
    "chunked",
)
_LEAST_SHARE = 0.005


def in_order(combination: Combination) -> list[Change]:
    return sorted(combination, key=lambda each: (_ORDER.index(each.kind) if each.kind in _ORDER else 99, each.kind))


def edit_of(combination: Combination) -> Edit:
    return merged([change.edit for change in in_order(combination)])


def title_of(combination: Combination) -> str:
    is_quantized = any(change.effect == "quantized weights" for change in combination)
    named = [change for change in in_order(combination) if not (is_quantized and change.kind == "half")]
    return f"Use {listed([change.title for change in named])}"


def option_of(
    job: PlannedJob,
    combination: Combination,
    figures: RunFigures,
    unchanged: RunFigures,
    saved_bytes: int,
    extra_flops: float | None,
    communication_bytes: int | None,
) -> PlanOption:
    changes, edit = in_order(combination), edit_of(combination)
    lines = sum((change.lines for change in changes), Lines())
    effect = max((change.effect for change in changes), key=EFFECTS.index)
    # Beside frozen or quantized weights, a 16-bit type is the usual thing.
    is_minor = effect in ("adapters only", "quantized weights")
    costs = [change.cost for change in changes if not (is_minor and change.kind in ("half", "autocast"))]
    if extra_flops and abs(extra_flops) >= _LEAST_SHARE:
        costs.insert(0, f"{abs(extra_flops):.0%} {'more' if extra_flops > 0 else 'fewer'} FLOPs.")
    if communication_bytes:
        costs.append(f"Each pass sends {format_beside_card(communication_bytes)} between the GPUs.")
    return PlanOption(
        change=title_of(combination),
        flags=flags_of(edit),
        fits=figures.fits,
        needs_bytes=figures.needs_bytes,
        saved_bytes=saved_bytes,
        peak_allocated_bytes=figures.peak_allocated_bytes,
        peak_reserved_bytes=figures.peak_reserved_bytes,
        categories=figures.categories,
        effect=effect,
        extra_flops=extra_flops,
        communication_bytes=communication_bytes,
        costs=list(filter(None, costs)),
        effective_batch=job.effective_batch(edited(job.run, edit)),
        trainer_lines=lines.for_trainer() if job.run.train and job.is_from_config else [],
        loop_lines=lines.for_loop(),
        warnings=[warning for warning in figures.warnings if warning not in unchanged.warnings],
        edit=edit,
    )


def saves_something(option: PlanOption) -> bool:
    return option.saved_bytes >= _LEAST_SHARE * option.needs_bytes


def ranked(options: list[PlanOption], recommended: PlanOption | None) -> list[PlanOption]:
    """Those that fit and save something come first, the least harmful ahead. The rest follow by what they save."""

    def rank(option: PlanOption) -> tuple[bool, bool, int, int]:
        helps = option.fits and saves_something(option)
        harm = len(EFFECTS) if OFTEN_FAILS in option.costs else EFFECTS.index(option.effect)
        return option is not recommended, not helps, harm if helps else 0, -option.saved_bytes

    return sorted(options, key=rank)
