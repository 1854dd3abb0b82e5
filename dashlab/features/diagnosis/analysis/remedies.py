"""How a job that ran out of memory could ask for less, going by what held it. None of this is tested by replay."""

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.failure import allowed_bytes
from dashlab.analysis.holders import short_name
from dashlab.records.outcomes import FailureFigures, Holders
from dashlab.records.sizes import MIB
from dashlab.records.sizes import format_size as size
from dashlab.records.trace import Category

FIT_PURPOSE = "To predict the largest batch, or other dimension, that fits, give your model and its flags to"
_NOTABLE_SHARE = 0.1
_CHECKPOINT = "torch/utils/checkpoint.py"
_SMALLER_INPUTS = "Use a smaller batch or shorter inputs."
_REMEDIES = {
    Category.WEIGHTS: "Use a narrower dtype, quantise them, or shard them over several cards.",
    Category.GRADIENTS: "Freeze layers that need no training, or shard them over several cards.",
    Category.OPTIMIZER_STATE: "Use an optimizer that keeps less, such as SGD or an 8-bit one, or shard it.",
    Category.INPUTS: _SMALLER_INPUTS,
    Category.SCRATCH: "An operator's shrinks with its inputs, and an optimizer's with foreach=False or fused=True.",
}


def remedies(analysed: AnalysedRun, failure: FailureFigures, holders: Holders) -> list[str]:
    """One for each category that holds a notable share, the largest first."""
    found = []
    if failure.requested_bytes > holders.requested_bytes:
        where = f" at {short_name(failure.line)}" if failure.line else ""
        found.append(
            f"The request itself, {size(failure.requested_bytes)}{where}, is more than all live tensors together. "
            "Look at its shape, or compute it in chunks."
        )
    categories = {category.label: category for category in Category}
    for holder in holders.categories:
        if (share := holder.bytes / holders.requested_bytes) >= _NOTABLE_SHARE:
            remedy = _remedy(analysed, categories[holder.name], holders)
            found.append(f"{holder.name.capitalize()}: {size(holder.bytes)}, {share:.0%} of tensors. {remedy}")
    return found


def fit_command(analysed: AnalysedRun) -> str:
    capacity = allowed_bytes(analysed.placement.choice)
    if capacity < MIB:
        return ""
    return f"dashlab fit MODEL --capacity {capacity // MIB}MiB --vary batch"


def _remedy(analysed: AnalysedRun, category: Category, holders: Holders) -> str:
    if category == Category.ACTIVATIONS:
        return _SMALLER_INPUTS + _for_activations(analysed)
    if category != Category.UNKNOWN:
        return _REMEDIES[category]
    text = "The stacks do not show what these are."
    if holders.earlier_bytes:
        text += f" {size(holders.earlier_bytes)} predates the recording: start it before the model is built."
    return text


def _for_activations(analysed: AnalysedRun) -> str:
    trace, source = analysed.trace, analysed.run.source
    files = {frame.file for stack in trace.stack.values for frame in stack}
    if "checkpointed" in source.traits or any(file.replace("\\", "/").endswith(_CHECKPOINT) for file in files):
        return " Some layers are checkpointed already."
    if {"backward", "optimizer"} & set(trace.phase.values):
        return " Or recompute them with torch.utils.checkpoint."
    if "inference" in source.traits:
        return ""
    # A job that fails in its first forward pass has not shown whether it trains.
    return " In training, torch.utils.checkpoint recomputes them; in inference, check that torch.no_grad() is on."
