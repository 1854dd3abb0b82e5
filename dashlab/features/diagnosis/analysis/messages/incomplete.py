"""Explains an error or a warning that lacks some figures, because it is cut short or its allocator never gives them."""

from dashlab.features.diagnosis.analysis.messages import steps
from dashlab.features.diagnosis.analysis.messages.card import (
    CLEARLY_ENOUGH,
    NEARLY_ALL,
    USEFUL_SHARE_CACHED,
    fullness_sentence,
    held_outside,
    is_much_outside,
    refused_with_room,
    spill_sentence,
    steps_for_a_full_card,
)
from dashlab.features.diagnosis.analysis.messages.figures import Figures, printed
from dashlab.features.diagnosis.records.oom import Diagnosis, OomMessage


def explain_incomplete(message: OomMessage) -> Diagnosis:
    """A cause is named only where no value of the missing figures would point to another."""
    card = Figures(message)
    if message.total_bytes is None:
        return _cannot_tell(message, card)
    if message.allocated_bytes is None:
        return _without_the_allocated(message, card) or _cannot_tell(message, card)
    if message.requested_bytes is not None and message.free_bytes is not None:
        refusal = refused_with_room(message)
        # An unknown cache may have reached a cap that the tensors alone did not.
        if refusal and (refusal.name == "memory_fraction_cap" or message.allowed_bytes is None):
            return refusal
    if _is_full(message, card):
        return _full(message, card)
    if message.requested_bytes is not None and message.cached_bytes is not None:
        return _without_the_free(message, card) or _cannot_tell(message, card)
    return _cannot_tell(message, card)


def explain_warning(message: OomMessage) -> Diagnosis:
    text = (
        f"This is a warning that the driver refused a request. {known_figures(message)} torch then releases its cache "
        "and tries again. The warning does not say whether that worked."
    )
    next_steps = [
        "If the job failed, paste the error that ended it.",
        "If it went on, it was close to the card's limit, and each retry cost time.",
    ]
    return Diagnosis("insufficient_information", text, [*next_steps, steps.use_less(message), *steps.record(message)])


def known_figures(message: OomMessage) -> str:
    card, sentences = Figures(message), []
    if message.requested_bytes is not None:
        sentences.append(f"The request was for {card.asked}.")
    if message.total_bytes is not None and message.free_bytes is not None:
        sentences.append(f"The card had {card.free} of its {card.total} free.")
    elif message.total_bytes is not None:
        sentences.append(f"The card has {card.total}.")
    if message.allowed_bytes is not None:
        sentences.append(f"This process is capped at {card.allowed}.")
    if message.allocated_bytes is not None:
        cached = "" if message.cached_bytes is None else f", and {card.cached} more was cached"
        sentences.append(f"Tensors held {card.tensors}{cached}.")
    elif held := message.this_process_bytes or message.reserved_bytes:
        sentences.append(f"This process held {printed(held)}.")
    return " ".join(sentences)


def _is_full(message: OomMessage, card: Figures) -> bool:
    needed = card.allocated + card.asked
    most_cached = card.cached if message.cached_bytes is not None else card.total - card.free - card.allocated
    has_little_cached = (card.total * USEFUL_SHARE_CACHED).surely_exceeds(most_cached)
    return needed.surely_exceeds(card.total) or (has_little_cached and needed.surely_exceeds(card.total * NEARLY_ALL))


def _full(message: OomMessage, card: Figures) -> Diagnosis:
    short = card.allocated + card.asked - card.total
    text = fullness_sentence(card)
    is_short = short.bytes > short.margin
    if is_short and message.requested_bytes:
        text += f" The request for {card.asked} is at least {short} short."
    elif message.requested_bytes:
        text += f" The request was for {card.asked}."
    next_steps = [*steps_for_a_full_card(message, card), *steps.record(message)]
    return Diagnosis("truly_full", text + spill_sentence(card), next_steps, round(short.bytes) if is_short else None)


def _without_the_allocated(message: OomMessage, card: Figures) -> Diagnosis | None:
    if not message.this_process_bytes or message.free_bytes is None or not card.asked.surely_exceeds(card.free):
        return None
    elsewhere = card.total - card.free - printed(message.this_process_bytes)
    if is_much_outside(message, elsewhere) and (elsewhere + card.free).surely_exceeds(card.asked):
        return held_outside(message, elsewhere)
    return None


def _without_the_free(message: OomMessage, card: Figures) -> Diagnosis | None:
    """Intel's allocator printed no free figure at first."""
    needed = card.reserved + card.asked
    if needed.may_reach(card.total) and card.cached.may_reach(card.total * USEFUL_SHARE_CACHED):
        text = (
            f"Tensors hold {card.tensors} of the card's {card.total}, which leaves room for {card.asked}. But "
            f"{card.cached} is cached, and no one piece of it holds the request."
        )
        return Diagnosis("fragmentation", text, steps.against_fragmentation(message), 0)
    if steps.may_pass_intel_limit(message) and (card.total * NEARLY_ALL).surely_exceeds(needed):
        text = (
            f"A request for {card.asked} was refused while PyTorch held {card.reserved} of the card's "
            f"{card.total}. {steps.INTEL_LIMIT} That is the likely cause, unless another process held the card: the "
            "message does not say how much was free."
        )
        next_steps = [*steps.against_refusal(message), steps.look_for_other_jobs(message)]
        return Diagnosis("refused_despite_free_memory", text, next_steps)
    return None


def _cannot_tell(message: OomMessage, card: Figures) -> Diagnosis:
    next_steps = [steps.look_for_other_jobs(message)]
    if not (known := known_figures(message)):
        if message.backend in ("CUDA", "HIP", "NPU"):
            module = steps.backend_named(message.backend).module
            next_steps.append(f"Catch the error, print {module}.memory_summary(), and paste that.")
        text = "This message has no figures, so it cannot show the cause."
        return Diagnosis("insufficient_information", text, [*next_steps, *steps.record(message)])

    lead, doubt = "The message has too few figures to show the cause.", _doubt(message, card)
    if message.requested_bytes is not None and card.free.surely_exceeds(card.asked + CLEARLY_ENOUGH):
        lead = "The card had room for the request."
        doubt = "The message does not show whether a cap or the driver refused it."
        next_steps = [f"Look for a cap. {steps.RAISE_THE_CAP}", *steps.against_refusal(message)]
    elif card.is_mostly(card.tensors) or card.is_mostly(printed(message.this_process_bytes)):
        lead = "This process held most of the card."
        next_steps.insert(0, steps.use_less(message))
    else:
        if message.free_bytes is not None and (card.total * (1 - NEARLY_ALL)).surely_exceeds(card.free):
            lead = "The card was nearly full, but the message does not show what filled it."
        next_steps.append(f"{steps.use_less(message)} This applies unless other jobs held the card.")
    if not message.malloc_async and message.cached_bytes is None:
        next_steps.insert(0, "Paste the whole message, if the log has it: its later figures show the cause.")
    elif message.requested_bytes is None:
        next_steps.insert(0, 'Paste the whole message, from "out of memory" on.')
    return Diagnosis("insufficient_information", f"{lead} {known} {doubt}", [*next_steps, *steps.record(message)])


def _doubt(message: OomMessage, card: Figures) -> str:
    if message.requested_bytes is None:
        return "The message does not give the request."
    if message.total_bytes is None:
        return "The message does not give the card's size."
    if message.allocated_bytes is None and card.is_mostly(printed(message.this_process_bytes)):
        return "The message is cut short, so it cannot show how much of that was tensors and how much was cached."
    if message.allocated_bytes is None:
        return "The message is cut short before the figures for tensors, the cache and other jobs."
    if message.cached_bytes is None:
        return "The message does not say whether the rest was cached or held outside the allocator."
    return "The message does not say how much was free, so it cannot show whether another process held the rest."
