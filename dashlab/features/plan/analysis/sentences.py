"""A plan in words, for the terminal and the page."""

from dashlab.features.plan.analysis.options import saves_something
from dashlab.features.plan.records import Edit, JobPlan, PlanOption
from dashlab.records.cards import CARDS
from dashlab.records.plurals import listed
from dashlab.records.sizes import format_beside_card

_CARDS_NAMED = 6
_CLOSE_SHARE = 0.03  # cards of one name differ by about this much, with the driver and a display


def recommendation_sentence(plan: JobPlan) -> str:
    """Of a finished plan."""
    if plan.fits:
        return f"It needs no change. {_spare(plan, plan.needs_bytes)}"
    if option := plan.recommended:
        return f"{option.change}. {outcome_sentence(plan, option)}"
    same_gpus = [option for option in plan.options if option.effect not in ("more GPUs", "other output")]
    sentence = "No combination that was tried fits."
    if nearest := min(same_gpus, key=lambda option: option.needs_bytes, default=None):
        sentence += f" The nearest needs {format_beside_card(nearest.needs_bytes)}."
    if any(option.fits for option in plan.options):
        sentence = sentence.replace("tried fits", "tried fits and keeps the job's GPUs and output")
    return sentence


def applied_sentence(plan: JobPlan, option: PlanOption) -> str:
    now, before = format_beside_card(option.needs_bytes), format_beside_card(plan.needs_bytes)
    return f"With this change it {'fits' if option.fits else 'does not fit'}: it needs {now} in place of {before}."


def outcome_sentence(plan: JobPlan, option: PlanOption) -> str:
    needs = format_beside_card(option.needs_bytes)
    if not option.fits:
        return f"It then needs {needs}, and does not fit."
    sentence = f"It then needs {needs}, and fits. {_spare(plan, option.needs_bytes)}"
    if option.edit.shapes and plan.effective_batch and option.effective_batch == plan.effective_batch:
        sentence += f" The effective batch stays {plan.effective_batch:,}."
    return sentence


def _spare(plan: JobPlan, needs_bytes: int) -> str:
    spare_bytes = plan.capacity_bytes - needs_bytes
    if spare_bytes < _CLOSE_SHARE * plan.capacity_bytes:
        return (
            f"Only {format_beside_card(spare_bytes)} is left, so it could still fail with a display attached "
            "or another driver."
        )
    return f"That leaves {format_beside_card(spare_bytes)}."


def cards_sentence(plan: JobPlan) -> str:
    if plan.cards is None:
        return ""
    if not plan.cards:
        return "None of the cards that dashlab knows would hold the job unchanged."
    named = [f"{card} ({CARDS[card].usable_gib:g} GiB)" for card in plan.cards[:_CARDS_NAMED]]
    if more := len(plan.cards) - len(named):
        named.append(f"{more} more")
    return f"Unchanged, the job would fit on {listed(named)}."


def saving(option: PlanOption) -> str:
    if saves_something(option):
        is_of_cache = option.edit == Edit(alloc_conf=option.edit.alloc_conf)
        return format_beside_card(option.saved_bytes) + (" reserved" if is_of_cache else "")
    return (
        "nothing"
        if -option.saved_bytes < 0.005 * option.needs_bytes
        else f"adds {format_beside_card(-option.saved_bytes)}"
    )


def cost(option: PlanOption) -> str:
    return " ".join(option.costs) or ("None." if option.extra_flops is not None else "")


def prediction_phrase(plan: JobPlan) -> str:
    return f"Requests predicted for {plan.target or 'a card before Hopper'}"
