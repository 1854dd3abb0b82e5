"""How much of its batch a script that does not fit could keep. It is arithmetic on one run, and no prediction."""

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.setup_peak import setup_place
from dashlab.analysis.failure import allowed_bytes
from dashlab.analysis.growth import pile_clause
from dashlab.analysis.usage import total_over_time, wanted_over_time
from dashlab.records.outcomes import FailureFigures, Holders
from dashlab.records.sizes import format_beside_card
from dashlab.records.trace import Bools, Category, Trace

_FIXED = (Category.WEIGHTS, Category.GRADIENTS, Category.OPTIMIZER_STATE)
_SHARE_TO_FILL = 0.9  # of the capacity, since fragmentation takes some
_SHARE_OF_THE_REST = 0.1  # to fill, where what is fixed takes about that much already


def fixed_bytes(holders: Holders) -> int:
    """What no smaller input can shrink."""
    labels = {category.label for category in _FIXED}
    return sum(holder.bytes for holder in holders.categories if holder.name in labels)


def batch_to_try(analysed: AnalysedRun, failure: FailureFigures, holders: Holders) -> str:
    """Empty unless it is a script whose whole need is known, and the inputs are what makes that too large."""
    trace, source, capacity = analysed.trace, analysed.run.source, allowed_bytes(analysed.placement.choice)
    if not (source.is_script and failure.need_is_whole) or pile_clause(analysed) or setup_place(trace, holders.event):
        return ""
    # The peak can move as the batch shrinks, so every moment is scaled.
    fixed = total_over_time(trace.size * _ignores_the_batch(trace), trace.birth, trace.release, trace.events)
    shrinking = np.maximum(1, wanted_over_time(trace) - fixed)
    aim = max(_SHARE_TO_FILL * capacity, fixed.max() + _SHARE_OF_THE_REST * (capacity - fixed.max()))
    if not 0.01 <= (share := float(((aim - fixed) / shrinking).min())) < 1:
        return ""
    first_sizes = [shape.get("shape[0]", 0) for shape in trace.shapes]
    if len(set(first_sizes)) > 2 or not (size := max(first_sizes, default=0)):  # a last batch may be short
        return f"Try inputs of {int(100 * share)}% of this size. That is an estimate, scaled from this run."
    to_try = max(1, int(share * size))
    shorten = f"shorten the inputs to {int(100 * share * size)}% of their length"
    if size == 1:
        return f"The input's first size is 1 already, so {shorten}. That is an estimate, scaled from this run."
    need = int((fixed + shrinking * (to_try / size)).max())
    estimate = f"Scaled from this run, its tensors would need about {format_beside_card(need)}"
    advice = f"Try a batch of {to_try:,} in place of {size:,}, if the input's first size is the batch. {estimate}"
    if need > aim:
        return f"{advice}, which is {'still too much' if need > capacity else 'tight'}, so also {shorten}."
    return f"{advice}. Accumulate gradients to keep the effective batch." if source.trains else f"{advice}."


def _ignores_the_batch(trace: Trace) -> Bools:
    """Beside the fixed categories, these are the optimizer's scratch and autocast's copies of the weights."""
    weights = trace.tensor.take(np.flatnonzero(trace.category == Category.WEIGHTS))
    shapes = {tensor.shape for code in np.unique(weights.codes) if (tensor := weights.values[code])}
    is_like_a_weight = trace.tensor.where(lambda tensor: tensor is not None and tensor.shape in shapes)
    is_cast = trace.operator.where(lambda name: name.startswith("aten::_to_copy")) & (trace.category != Category.INPUTS)
    in_optimizer = trace.phase.where(lambda phase: phase == "optimizer")
    return np.isin(trace.category, _FIXED) | in_optimizer | (is_like_a_weight & is_cast)
