"""How much of its batch a script that does not fit could keep. It is arithmetic on the peak, and no prediction."""

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.setup_peak import setup_place
from dashlab.analysis.failure import allowed_bytes
from dashlab.analysis.growth import pile_clause
from dashlab.records.outcomes import FailureFigures, Holders
from dashlab.records.trace import Category

_FIXED = {category.label for category in (Category.WEIGHTS, Category.GRADIENTS, Category.OPTIMIZER_STATE)}
_SHARE_TO_TRY = 0.9  # of the largest, which leaves nothing for fragmentation


def fixed_bytes(holders: Holders) -> int:
    """What no smaller input can shrink."""
    return sum(holder.bytes for holder in holders.categories if holder.name in _FIXED)


def batch_to_try(analysed: AnalysedRun, failure: FailureFigures, holders: Holders) -> str:
    """Empty unless it is a script whose whole need is known, and the inputs are what makes that too large."""
    trace, fixed, capacity = analysed.trace, fixed_bytes(holders), allowed_bytes(analysed.placement.choice)
    if not (analysed.run.source.is_script and failure.need_is_whole and failure.lacks_bytes) or fixed >= capacity:
        return ""
    if pile_clause(analysed) or setup_place(trace, holders.event):
        return ""
    if (share := (capacity - fixed) / (failure.needs_bytes - fixed)) < 0.01:
        return ""
    estimate = (
        "If everything except the weights, gradients and optimizer state shrinks with the batch, at most "
        f"{int(100 * share)}% of this batch fits."
    )
    first_sizes = [shape.get("shape[0]", 0) for shape in trace.shapes]
    if len(set(first_sizes)) > 2 or not (size := max(first_sizes, default=0)):  # a last batch may be short
        return f"{estimate} Leave some room for fragmentation."
    if share * size < 1:
        return f"{estimate} The input's first size is only {size:,}, so shorten the inputs instead."
    to_try = max(1, int(_SHARE_TO_TRY * share * size))
    advice = f"Try a batch of {to_try:,} in place of {size:,}, if the input's first size is the batch."
    return f"{advice} {estimate} Fragmentation can lower that."
