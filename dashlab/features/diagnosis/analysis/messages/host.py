"""Explains a failure in the host's memory, which Apple's GPU uses too."""

from dashlab.features.diagnosis.analysis.messages import steps
from dashlab.features.diagnosis.analysis.messages.figures import Figures, printed
from dashlab.features.diagnosis.records.oom import Diagnosis, OomMessage
from dashlab.records.sizes import GIB

# These thresholds are judgement, not measurement.
_LARGE_REQUEST_BYTES = GIB
_LARGE_SHARE_OTHER = 0.25


def explain_host(message: OomMessage) -> Diagnosis:
    next_steps = [
        "Hold less in RAM: use a smaller batch, fewer DataLoader workers, or load the data in pieces.",
        "Check the machine's free RAM, and any limit that a container, a scheduler or ulimit sets.",
        "If the job runs on the CPU, record it with dashlab.record() to see which lines hold the memory.",
    ]
    if message.kind == "killed":
        text = "The process was killed, most likely because the host's memory (RAM) ran out. It is not a GPU's error."
        next_steps.insert(0, "Confirm it in dmesg, or in the scheduler's or the container's record of the job.")
        return Diagnosis("host_memory", text, next_steps)
    request = f"A request for {printed(message.requested_bytes)} of" if message.requested_bytes else "A request for"
    text = f"{request} the host's memory (RAM), not a GPU's, was refused. The message does not say how much was free."
    if (message.requested_bytes or 0) >= _LARGE_REQUEST_BYTES:
        next_steps.insert(0, steps.LOOK_AT_SHAPES)
    return Diagnosis("host_memory", text, next_steps)


def explain_mps(message: OomMessage) -> Diagnosis:
    card, other = Figures(message), printed(message.other_allocations_bytes)
    sentences, next_steps = [], [steps.use_less(message)]
    if message.allocated_bytes is not None:
        sentences.append(f"PyTorch held {card.allocated} on Apple's GPU.")
    if message.other_allocations_bytes is not None:
        sentences.append(f"Metal held another {other} for this process.")
    if message.requested_bytes is not None:
        sentences.append(f"The request was for {card.asked}.")
    if other.surely_exceeds((card.allocated + other) * _LARGE_SHARE_OTHER):
        next_steps.append("Metal's own share can grow with each new input shape. Pad to fewer distinct shapes.")
    figures, needed = " ".join(sentences), card.allocated + other + card.asked

    if message.allowed_bytes is not None and needed.may_reach(card.allowed):
        next_steps.append(
            "PYTORCH_MPS_HIGH_WATERMARK_RATIO sets the limit, so raise it if you lowered it. The GPU shares the Mac's "
            "memory: 0.0 removes the limit, but the system may then swap or hang."
        )
        text = f"The job needs at least {needed}, and MPS allows {card.allowed}. {figures}"
        return Diagnosis("truly_full", text, next_steps, max(0, round((needed - card.allowed).bytes)))
    other_programs = "The GPU shares the Mac's memory. Check Activity Monitor, and close other programs."
    if message.allowed_bytes is None:
        text = f"The message gives no limit, so it cannot show how much was missing. {figures}"
    elif message.requested_bytes is None:
        text = f"The message is cut short before the request. {figures} MPS allows {card.allowed}."
    else:
        text = f"The system refused a request within the {card.allowed} that MPS allows. {figures}"
        virtual = "In a virtual machine, such as a CI runner, MPS may not work at all. Run on the CPU there."
        return Diagnosis("refused_despite_free_memory", text, [other_programs, virtual])
    return Diagnosis("insufficient_information", text.strip(), [*next_steps, other_programs])
