"""How a job that ran out of memory could ask for less, going by what held it. None of this is tested by replay."""

import re

import numpy as np

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.answers.smaller_batch import batch_to_try, fixed_bytes
from dashlab.analysis.caveats.setup_peak import setup_place
from dashlab.analysis.failure import allowed_bytes
from dashlab.analysis.growth import pile_clause
from dashlab.analysis.holders import short_name
from dashlab.records.cards import CARDS
from dashlab.records.outcomes import FailureFigures, Holders
from dashlab.records.sizes import MIB
from dashlab.records.sizes import format_size as size
from dashlab.records.trace import Bools, Category, Frame, Trace

FIT_PURPOSE = "To predict the largest batch, or other dimension, that fits, give your model and its flags to"
PLAN_PURPOSE = (
    "To predict what LoRA, quantized weights, checkpointing, accumulation and more GPUs would each save, give your "
    "model and its flags to"
)
_NOTABLE_SHARE = 0.1
_CHECKPOINT_FILE = "torch/utils/checkpoint.py"
_CHECKPOINT_CALL = re.compile(r"\bcheckpoint(_sequential)?\(|_checkpointing_func\(")  # the second is transformers'
_TRAINING_PHASE = re.compile(r"backward|optimizer", re.IGNORECASE)  # also in annotations, such as Optimizer.step#SGD
_NO_GRAD_FUNCTIONS = {"decorate_context", "generate"}  # torch.no_grad() as a decorator, and Hugging Face's decoding
_SMALLER_INPUTS = "Use a smaller batch or shorter inputs."
_REMEDIES = {
    Category.WEIGHTS: "Use a narrower dtype, quantise them, or shard them over several cards.",
    Category.GRADIENTS: "Freeze layers that need no training, or shard them over several cards.",
    Category.OPTIMIZER_STATE: "Use an optimizer that keeps less, such as SGD or an 8-bit one, or shard it.",
    Category.INPUTS: _SMALLER_INPUTS,
    Category.KV_CACHE: "Generate for fewer prompts at once, shorten them or the answers, or quantise the cache.",
}


def remedies(analysed: AnalysedRun, failure: FailureFigures, holders: Holders) -> list[str]:
    """One for each category that holds a notable share, the largest first."""
    found = []
    if pile_clause(analysed):
        found.append("First find what keeps the tensors that pile up, such as a list of losses without .item().")
    if 0 < failure.short_by_bytes <= failure.other_pools_bytes:
        found.append("Delete the graphs or MemPools that are no longer needed, or let them share one pool.")
    if place := setup_place(analysed.trace, holders.event):
        found.append(f"This happens {place}, so smaller inputs cannot help.")
    others = max(int(analysed.usage.requested[failure.event]), failure.needs_bytes - failure.requested_bytes)
    if failure.requested_bytes > others:
        where = f" at {short_name(failure.line)}" if failure.line else ""
        found.append(
            f"The request itself, {size(failure.requested_bytes)}{where}, is more than all live tensors together. "
            "Look at its shape, or compute it in chunks."
        )
    found += filter(None, [batch_to_try(analysed, failure, holders)])
    categories = {category.label: category for category in Category}
    for holder in holders.categories:
        if holder.bytes >= _NOTABLE_SHARE * max(holders.requested_bytes, failure.requested_bytes):
            share = holder.bytes / holders.requested_bytes
            remedy = _remedy(analysed, categories[holder.name], holders)
            title = holder.name[0].upper() + holder.name[1:]
            found.append(f"{title}: {size(holder.bytes)}, {share:.0%} of tensors. {remedy}")
    if analysed.run.source.is_script:
        found.append("To test a change, make it in the script or its arguments, and run 'dashlab predict' on that.")
    return found


def is_capped(analysed: AnalysedRun, failure: FailureFigures) -> bool:
    """Whether a recorded request failed although the device had room for it."""
    return analysed.placement.origin == "recorded" and not failure.short_by_bytes


def fit_command(analysed: AnalysedRun, holders: Holders) -> str:
    """Empty for a script, which `fit` does not take, and where no size of input can fit."""
    if analysed.run.source.is_script:
        return ""
    capacity = allowed_bytes(analysed.placement.choice)
    if capacity < max(MIB, fixed_bytes(holders)) or setup_place(analysed.trace, holders.event):
        return ""
    return f"dashlab fit MODEL --capacity {capacity // MIB}MiB --vary batch"


def plan_command(analysed: AnalysedRun) -> str:
    """Empty where the capacity is unknown."""
    choice, card = analysed.placement.choice, analysed.run.source.device
    if (choice.capacity_bytes or 0) < MIB:
        return ""
    is_card = card in CARDS and CARDS[card].capacity_bytes == allowed_bytes(choice)
    limit = f"--target {card}" if is_card else f"--capacity {allowed_bytes(choice) // MIB}MiB"
    return f"dashlab plan MODEL {limit}{' --train' if _trains(analysed) else ''}"


def _remedy(analysed: AnalysedRun, category: Category, holders: Holders) -> str:
    if category == Category.ACTIVATIONS:
        return _SMALLER_INPUTS + _for_activations(analysed, holders.event)
    if category == Category.SCRATCH:
        if _trains(analysed):
            return (
                "An operator needs less of it for smaller inputs. An optimizer needs less with foreach=False "
                "or fused=True."
            )
        return "An operator's shrinks with its inputs."
    if category != Category.UNKNOWN:
        return _REMEDIES[category]
    text = "The stacks do not show what these are."
    if holders.earlier_bytes:
        text += f" {size(holders.earlier_bytes)} predates the recording: start it before the model is built."
    return text


def _trains(analysed: AnalysedRun) -> bool:
    trace = analysed.trace
    phases = {trace.phase.values[code] for code in np.unique(trace.phase.codes)}  # a table may list unused ones
    return analysed.run.source.trains or any(map(_TRAINING_PHASE.search, phases))


def _live_activations(trace: Trace, moment: int) -> Bools:
    return (trace.category == Category.ACTIVATIONS) & (trace.birth <= moment) & (moment < trace.release)


def _is_without_grad(trace: Trace, moment: int) -> bool:
    """Whether most of the activations at that moment were made so. In training, FSDP's own buffers are too."""
    live = _live_activations(trace, moment)
    marked = trace.stack.where(lambda stack: any(f.function in _NO_GRAD_FUNCTIONS for f in stack))
    return bool(2 * trace.size[live & marked].sum() > trace.size[live].sum())


def _for_activations(analysed: AnalysedRun, moment: int) -> str:
    """Checkpointing saves only what a backward pass would need, so it is advised only where there may be one."""
    trace, run = analysed.trace, analysed.run
    if "inference" in run.source.traits:
        return ""
    frames = {frame for stack in trace.stack.values for frame in stack}
    if _trains(analysed):
        if "checkpointed" in run.source.traits or any(map(_is_checkpointing, frames)):
            return f" Some layers are checkpointed already.{_mixed_precision(trace, moment)}"
        uses_transformers = any("/transformers/models/" in frame.file.replace("\\", "/") for frame in frames)
        switch = ", which model.gradient_checkpointing_enable() turns on" if uses_transformers else ""
        return f" Or recompute them with torch.utils.checkpoint{switch}.{_mixed_precision(trace, moment)}"
    if _is_without_grad(trace, moment):
        return ""
    if run.was_cut_short and trace.step_at(analysed.failed_moment or 0) < 1:
        # A job that fails in its first forward pass has not shown whether it trains.
        return " If it trains, torch.utils.checkpoint recomputes them. If not, check that torch.no_grad() is on."
    return " No backward pass is seen. If there is none, check that torch.no_grad() is on."


def _is_checkpointing(frame: Frame) -> bool:
    """A snapshot has torch's own frames. A recording leaves those out, but has the code of the call."""
    return frame.file.replace("\\", "/").endswith(_CHECKPOINT_FILE) or bool(_CHECKPOINT_CALL.search(frame.code))


def _mixed_precision(trace: Trace, moment: int) -> str:
    """Under autocast a loss stays in float32, so it is advised only if no activation has a 16-bit type."""
    live = _live_activations(trace, moment)
    dtypes = {tensor.dtype for code in np.unique(trace.tensor.codes[live]) if (tensor := trace.tensor.values[code])}
    if "float32" not in dtypes or dtypes & {"bfloat16", "float16"}:
        return ""
    return " They are in float32, so torch.autocast would halve many of them."
