"""Explains the table of `memory_summary()`, which shows the allocator when it was printed, not when it failed."""

from dashlab.features.diagnosis.analysis.messages import steps
from dashlab.features.diagnosis.analysis.messages.card import CLEARLY_ENOUGH, NEARLY_ALL
from dashlab.features.diagnosis.analysis.messages.figures import Figures, printed
from dashlab.features.diagnosis.records.oom import Diagnosis, OomMessage
from dashlab.records.plurals import count_of

_LARGE_SHARE_STRANDED = 0.25  # judgement, not measurement


def explain_summary(message: OomMessage) -> Diagnosis:
    card, stranded, peak = Figures(message), printed(message.stranded_bytes), printed(message.peak_allocated_bytes)
    text = " ".join(_sentences(message, card))
    if message.allocated_bytes is None or message.reserved_bytes is None or message.stranded_bytes is None:
        text = f"{text} The summary is incomplete, so it cannot show the cause.".strip()
        return Diagnosis("insufficient_information", text, ["Paste the whole table, and the error message as well."])

    if message.total_bytes and message.ooms and peak.surely_exceeds(card.total * NEARLY_ALL):
        text = f"The card is full: tensors have held {peak} of its {card.total}. {text}"
        return Diagnosis("truly_full", text, [steps.use_less(message), *steps.record(message)])
    # What tensors leave behind once the error has freed them was not in the way when they were live.
    tensors_filled_it = peak.surely_exceeds(card.reserved * NEARLY_ALL)
    is_much = stranded.surely_exceeds(card.reserved * _LARGE_SHARE_STRANDED) and stranded.surely_exceeds(CLEARLY_ENOUGH)
    if is_much and not tensors_filled_it and (stranded + card.free).may_reach(card.asked):
        text = f"The cache is fragmented. {text}"
        return Diagnosis("fragmentation", text, [*steps.against_fragmentation(message), *steps.record(message)])

    next_steps = ["Paste the whole error message as well."]
    if tensors_filled_it and message.ooms != 0:
        text = f"Tensors took nearly all of the reserved memory, so fragmentation is unlikely to be the cause. {text}"
        next_steps = [steps.use_less(message), steps.look_for_other_jobs(message), *next_steps]
    elif not is_much:
        text += " Little is fragmented."
    missing = "what else was on the card" if message.total_bytes else "how large the card is, or what else was on it"
    text += f" A summary does not say {missing}."
    return Diagnosis("insufficient_information", text, [*next_steps, *steps.record(message)])


def _sentences(message: OomMessage, card: Figures) -> list[str]:
    sentences = []
    if message.ooms is not None:
        failures = count_of(message.ooms, "failed request") if message.ooms else "no failed request"
        sentences.append(f"This summary counts {failures}.")
    if message.allocated_bytes is not None:
        of_reserved = "" if message.reserved_bytes is None else f" of the {card.reserved} that is reserved"
        sentences.append(f"Tensors hold {card.allocated}{of_reserved}.")
    if (peak := printed(message.peak_allocated_bytes)).surely_exceeds(card.allocated * (1 / NEARLY_ALL)):
        sentences.append(f"At their peak they held {peak}.")
    if message.stranded_bytes is not None:
        sentences.append(f"{printed(message.stranded_bytes)} is stranded in partly used segments.")
    if message.requested_bytes is not None:
        free = "" if message.free_bytes is None else f", with {card.free} of {card.total} free"
        sentences.append(f"The log's error asked for {card.asked}{free}.")
    return sentences
