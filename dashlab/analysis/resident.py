"""What the recording process's resident memory did from step to step."""

from dashlab.records.plurals import count_of
from dashlab.records.run import Run
from dashlab.records.sizes import MIB
from dashlab.records.sizes import format_size as size

_NOTABLE_GROWTH_BYTES = 16 * MIB


def resident_sentence(run: Run) -> str:
    """Separates tensors that are kept, freed memory that glibc holds on to, and what libraries keep for themselves."""
    resident = run.resident
    if not resident or len(resident.after_step_bytes) < 2:
        return "Resident memory is compared between steps, and this run has fewer than two."
    first, last = resident.after_step_bytes[0], resident.after_step_bytes[-1]
    kept = resident.tensors_after_step_bytes[-1] - resident.tensors_after_step_bytes[0]
    distinct = len({tuple(shape.items()) for shape in run.trace.shapes})
    course = f"from {size(first)} after the first step to {size(last)} after the last"
    if last - first < _NOTABLE_GROWTH_BYTES:
        return f"The process's resident memory did not grow notably: it went {course}."
    sentence = f"The process's resident memory grew {course}, over {count_of(distinct, 'distinct shape')}"
    sentence += f", and live tensors grew by {size(kept)}." if kept > 0 else ", while live tensors did not grow."
    if resident.after_trim_bytes is None:
        return sentence
    sentence += (
        f" malloc_trim gave back {size(max(0, last - resident.after_trim_bytes))}: freed memory that glibc had kept."
    )
    if (rest := resident.after_trim_bytes - first - max(0, kept)) >= _NOTABLE_GROWTH_BYTES:
        sentence += f" The other {size(rest)} is held outside tensors, as oneDNN's per-shape kernel caches are."
    return sentence
