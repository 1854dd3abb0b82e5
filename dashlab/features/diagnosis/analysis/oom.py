"""What an out-of-memory message means, and what to do next."""

from dataclasses import replace

from dashlab.features.diagnosis.analysis.messages import steps
from dashlab.features.diagnosis.analysis.messages.card import explain_card
from dashlab.features.diagnosis.analysis.messages.figures import Figures
from dashlab.features.diagnosis.analysis.messages.host import explain_host, explain_mps
from dashlab.features.diagnosis.analysis.messages.incomplete import explain_incomplete, explain_warning, known_figures
from dashlab.features.diagnosis.analysis.messages.summary import explain_summary
from dashlab.features.diagnosis.records.oom import Diagnosis, OomMessage, OtherError
from dashlab.records.plurals import count_of
from dashlab.records.sizes import format_size as size

_LARGER_THAN_ANY_CARD_BYTES = 2**43
_UNSTATED_BYTES = 2**60  # torch says only "more than 1EB"
_OTHERS_LISTED = 4


def diagnose(message: OomMessage) -> Diagnosis:
    diagnosis, card = _explain(message), Figures(message)
    use_less = steps.use_less(message)
    if not card.is_mostly(card.tensors) or any(use_less in step for step in diagnosis.next_steps):
        return diagnosis
    # Whatever stopped this request, the next one may not fit.
    first, *later = diagnosis.next_steps
    step = f"Tensors already hold {card.tensors} of {card.total}. {use_less}"
    return replace(diagnosis, next_steps=[first, step, *later])


def device_name(message: OomMessage | OtherError) -> str | None:
    """Such as `GPU 0`. None if the message does not say."""
    if message.backend in ("CPU", "MPS"):
        return "the host's memory" if message.backend == "CPU" else "Apple's GPU"
    if message.device is None:
        return None
    return f"{steps.backend_named(message.backend).device_name} {message.device}"


def where_sentence(message: OomMessage) -> str:
    """Which device the figures describe, and what else the same log holds."""
    name = device_name(message)
    text = f"The figures are for {name}." if name else "The message does not name its device."
    if message.kind == "summary" and message.summaries > 1:
        chosen = "first that counts a failure" if message.ooms else "one with the most memory reserved"
        text += f" The log has {message.summaries:,} memory summaries. The {chosen} is explained."
    if not message.others:
        return text
    described = [
        (device_name(other) or "an unnamed device")
        + (f" asking for {size(other.requested_bytes)}" if other.requested_bytes else "")
        for other in message.others
    ]
    distinct, count = list(dict.fromkeys(described)), max(len(described), message.messages - 1)
    listed = "; ".join(distinct[:_OTHERS_LISTED])
    if len(distinct) > _OTHERS_LISTED:
        listed += "; and more"
    errors = count_of(count, "other out-of-memory error")
    chosen = "the most figures and a traceback" if message.has_traceback else "the most figures"
    return f"{text} The log has {errors} ({listed}). The first with {chosen} is the one explained."


def _explain(message: OomMessage) -> Diagnosis:
    if message.backend == "CPU":
        return explain_host(message)
    if too_large := _request_too_large(message):
        return too_large
    if message.backend == "MPS":
        return explain_mps(message)
    if message.kind == "summary":
        return explain_summary(message)
    if message.kind == "warning":
        return explain_warning(message)
    if message.kind == "over_cap":
        text = f"torch refused a request that would pass this process's cap. {known_figures(message)}"
        return Diagnosis("memory_fraction_cap", text.strip(), [steps.RAISE_THE_CAP, steps.use_less(message)])
    if None in (message.requested_bytes, message.outside_bytes, message.cached_bytes):
        return explain_incomplete(message)
    return explain_card(message)


def _request_too_large(message: OomMessage) -> Diagnosis | None:
    asked, capacity = message.requested_bytes, message.capacity_bytes
    # Rounding keeps the order of two figures, so this comparison needs no margin.
    if asked and capacity and asked > capacity:
        limit = (
            f"the {size(capacity)} that MPS allows"
            if message.backend == "MPS"
            else f"the whole card's {size(capacity)}"
        )
    elif asked and asked > _LARGER_THAN_ANY_CARD_BYTES:
        limit = "any card"
    elif message.kind == "too_large":
        limit = "what this device allows for a single tensor"
    else:
        return None
    request = f"One request, of {size(asked)}," if asked and asked < _UNSTATED_BYTES else "One request"
    next_steps = [steps.LOOK_AT_SHAPES, "If the shapes are right, use a smaller batch or length, or work in pieces."]
    return Diagnosis("request_exceeds_device", f"{request} is larger than {limit}.", next_steps)
