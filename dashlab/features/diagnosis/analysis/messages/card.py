"""Explains a message that gives the request and accounts for the whole card."""

from dashlab.features.diagnosis.analysis.messages import steps
from dashlab.features.diagnosis.analysis.messages.figures import Figures, RoundedSize, printed
from dashlab.features.diagnosis.records.oom import Diagnosis, OomMessage
from dashlab.records.sizes import GIB, MIB
from dashlab.records.sizes import format_size as size

# These thresholds are judgement, not measurement.
CLEARLY_ENOUGH = RoundedSize(64 * MIB)
USEFUL_SHARE_CACHED = 0.02  # a small request nearly always fits in what a full card has cached
NEARLY_ALL = 0.9
_LARGE_SHARE_OUTSIDE = 0.25
_NOTABLE_SHARE_OUTSIDE = 0.1
_SMALL_CARD_BYTES = 6 * GIB
_CONTEXT_AND_DISPLAY = RoundedSize(1.5 * GIB)


def explain_card(message: OomMessage) -> Diagnosis:
    """The first explanation that fits, from the most to the least specific."""
    card = Figures(message)
    if refusal := refused_with_room(message):
        return refusal
    if is_much_outside(message, card.outside) and (card.total - card.reserved).may_reach(card.asked):
        return held_outside(message, card.outside)
    if _would_serve(card, card.cached, card.allocated):
        return _fragmented(message, card)
    pools_matter = card.private.bytes > card.cached.bytes or card.asked.surely_exceeds(card.cached + card.free)
    if card.private.bytes and pools_matter and _would_serve(card, card.cached + card.private, card.tensors):
        return _in_private_pools(card)
    return _full(message, card)


def refused_with_room(message: OomMessage) -> Diagnosis | None:
    card = Figures(message)
    if not card.free.may_reach(card.asked):
        return None
    if _reaches_cap(message, card):
        return _capped(message, card)
    # Windows reports memory as free even once the process has spilled to the host.
    if not card.free.surely_exceeds(card.asked + CLEARLY_ENOUGH) or card.allocated.surely_exceeds(card.total):
        return None
    text = f"{card.free} was free and only {card.asked} was asked for, so the card was neither full nor fragmented."
    if steps.may_pass_intel_limit(message):
        text += f" {steps.INTEL_LIMIT}"
    return Diagnosis("refused_despite_free_memory", text, steps.against_refusal(message))


def is_much_outside(message: OomMessage, outside: RoundedSize) -> bool:
    """A context and a display can pass a quarter of a small card, so there it takes more evidence."""
    total = printed(message.total_bytes)
    quarter = total * _LARGE_SHARE_OUTSIDE
    if not outside.surely_exceeds(quarter):
        return False
    if total.bytes > _SMALL_CARD_BYTES or sum(_other_processes(message)) > quarter.bytes:
        return True
    return outside.surely_exceeds(total * 0.5) and outside.surely_exceeds(_CONTEXT_AND_DISPLAY)


def held_outside(message: OomMessage, outside: RoundedSize) -> Diagnosis:
    others, own = _other_processes(message), _this_process(message)
    text = f"{outside} of the card's {printed(message.total_bytes)} is held outside this process's allocator."
    libraries = "Look for libraries in this process that allocate for themselves, such as another framework."
    next_steps = [steps.look_for_other_jobs(message), libraries]
    if own and message.reserved_bytes is not None and own - message.reserved_bytes > outside.bytes / 2:
        text += f" This process itself holds {size(min(own - message.reserved_bytes, outside.bytes))} of that."
        next_steps.reverse()
    if others:
        text += f" {_others_hold(others)}."
    if any(other.device == message.device for other in message.others):  # so the job's own ranks may share the card
        return Diagnosis("other_process", text, _against_other_ranks(message) + next_steps)
    return Diagnosis("other_process", text, next_steps + _against_other_ranks(message))


def _others_hold(others: list[int]) -> str:
    return f"{len(others)} other process{'es hold' if len(others) > 1 else ' holds'} {size(sum(others))}"


def _against_other_ranks(message: OomMessage) -> list[str]:
    if len(_other_processes(message)) < 2:
        return []
    module = steps.backend_named(message.backend).module
    return [f"If they are this job's other ranks, call {module}.set_device() first, and load with map_location."]


def fullness_sentence(card: Figures) -> str:
    if _is_mainly_the_request(card):
        lack = "is too small" if (card.tensors + card.asked).may_reach(card.total) else "has too little left"
        return f"The card {lack} for this request: tensors already hold {card.tensors} of its {card.total}."
    return f"The card is full: tensors hold {card.tensors} of its {card.total}."


def steps_for_a_full_card(message: OomMessage, card: Figures) -> list[str]:
    next_steps = [steps.NO_SETTING, steps.use_less(message)]
    return [*next_steps, steps.LOOK_AT_SHAPES] if _is_mainly_the_request(card) else next_steps


def spill_sentence(card: Figures) -> str:
    if not card.reserved.surely_exceeds(card.total):
        return ""
    return " PyTorch held more than the card has, so the driver was already spilling to host memory."


def _is_mainly_the_request(card: Figures) -> bool:
    return card.asked.bytes > card.tensors.bytes and not card.is_mostly(card.tensors)


def _this_process(message: OomMessage) -> int:
    listed = sum(process.bytes or 0 for process in message.processes)
    return message.this_process_bytes or listed - sum(_other_processes(message))


def _other_processes(message: OomMessage) -> list[int]:
    """Inside a container the message lists its own process among the others.

    It is then taken to be the smallest that could hold what this allocator has reserved.
    """
    listed = sorted(process.bytes for process in message.processes if process.bytes)
    if message.this_process_bytes:
        return listed
    reserved = Figures(message).reserved
    own = next((i for i, held in enumerate(listed) if printed(held).may_reach(reserved)), None)
    return [held for i, held in enumerate(listed) if i != own]


def _reaches_cap(message: OomMessage, card: Figures) -> bool:
    is_capped = message.allowed_bytes is not None and card.allowed.bytes < card.total.bytes
    return is_capped and (card.reserved + card.asked).may_reach(card.allowed)


def _would_serve(card: Figures, unused: RoundedSize, used: RoundedSize) -> bool:
    """Whether so much unused memory is worth recovering, and would hold the request."""
    fits_the_card = card.total.may_reach(used + card.asked)  # what has spilled to the host does not count
    is_useful = unused.may_reach(card.total * USEFUL_SHARE_CACHED)
    return fits_the_card and is_useful and (unused + card.free).may_reach(card.asked)


def _capped(message: OomMessage, card: Figures) -> Diagnosis:
    text = (
        f"The card has {card.free} free, but this process is capped at {card.allowed}. It held {card.reserved} and "
        f"asked for {card.asked} more."
    )
    if not (card.reserved + card.asked).surely_exceeds(card.allowed):
        text += " The message rounds its figures, and within that rounding this reaches the cap."
    next_steps = [steps.RAISE_THE_CAP]
    has_useful_cache = card.cached.surely_exceeds(card.allowed * (1 - NEARLY_ALL))
    if has_useful_cache and card.allowed.surely_exceeds(card.allocated + card.asked):
        text += f" {card.cached} of what it held was cached, in pieces too small for the request."
        next_steps += steps.against_fragmentation(message)
    return Diagnosis("memory_fraction_cap", text, [*next_steps, steps.use_less(message)])


def _fragmented(message: OomMessage, card: Figures) -> Diagnosis:
    figures = f"{card.cached} is cached and {card.free} free, but no one piece holds {card.asked}."
    next_steps = steps.against_fragmentation(message)
    if (card.cached + card.free).surely_exceeds(card.asked):
        text = f"There is enough memory in all: {figures}"
    else:
        text = f"There is only just enough memory in all, as far as the rounded figures show: {figures}"
    if (card.tensors + card.asked).may_reach(card.total * NEARLY_ALL):
        needed = card.tensors + card.asked
        text = f"The card is nearly full: with this request, tensors need {needed} of its {card.total}. {text}"
        next_steps.insert(0, steps.use_less(message))
    next_steps += ["empty_cache() would not help: torch does that before it fails.", *steps.record(message)]
    return Diagnosis("fragmentation", text + spill_sentence(card), next_steps, 0)


def _in_private_pools(card: Figures) -> Diagnosis:
    text = (
        f"{card.private} is in private pools, such as those of captured graphs, which ordinary requests cannot use. "
        f"The request for {card.asked} found {card.free} free and {card.cached} cached."
    )
    step = "Capture fewer shapes, let graphs share one pool, or compile without mode='reduce-overhead'."
    return Diagnosis("graph_pools", text, [step], max(0, round((card.asked - card.free - card.cached).bytes)))


def _full(message: OomMessage, card: Figures) -> Diagnosis:
    short = card.asked - card.free - card.cached
    text = f"{fullness_sentence(card)} "
    if card.reserved.surely_exceeds(card.total):
        short = card.allocated + card.asked - card.total
        text += f"With the request for {card.asked}, they need {card.allocated + card.asked}." + spill_sentence(card)
    elif short.surely_exceeds(RoundedSize(0)):
        text += f"The request for {card.asked} is {short} more than all free and cached memory together."
    else:
        text += f"Only {card.free} was free and {card.cached} cached, and no one piece held {card.asked}."
    next_steps = steps_for_a_full_card(message, card)
    others = _other_processes(message)
    if sum(others) > max(short.bytes, card.total.bytes * _NOTABLE_SHARE_OUTSIDE):
        text += f" {_others_hold(others)}. With the card to itself, this request would have fitted."
        next_steps = [steps.look_for_other_jobs(message), *_against_other_ranks(message), *next_steps]
    elif card.outside.surely_exceeds(card.total * _NOTABLE_SHARE_OUTSIDE):
        text += f" Another {card.outside} is held outside this process's allocator."
        if card.total.bytes <= _SMALL_CARD_BYTES:
            text += " On a card this small, the driver's context and a display can take that much."
        else:
            next_steps.append(steps.look_for_other_jobs(message))
    if _reaches_cap(message, card):
        text += f" The process is also capped at {card.allowed}, but raising that alone would not make room."
    return Diagnosis("truly_full", text, [*next_steps, *steps.record(message)], max(0, round(short.bytes)))
