"""The changes that a plan can make to a job: what each edits, what it costs, and the lines that make it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from dashlab.allocators.settings import parse_alloc_conf
from dashlab.analysis.what_if import with_setting
from dashlab.features.plan.analysis import lines
from dashlab.features.plan.analysis.job import PlannedJob
from dashlab.features.plan.analysis.lines import Lines
from dashlab.features.plan.records import Edit, Effect

LORA_RANK = 16
OFTEN_FAILS = "Training in float16 alone often fails."
EXPANDABLE, SPLIT, MORE_GPUS = "expandable", "split", "more GPUs"

# Why quantizing can save less than its bits promise, or add memory, where there are many tokens.
_KEEPS_INPUTS = " Those layers keep their inputs even when checkpointed."
_SCRATCH = {
    "int8": "Each product makes a 32-bit copy of its result.",
    "nf4": "Products are in float32, the default, and take less with a 16-bit bnb_4bit_compute_dtype.",
}


@dataclass(frozen=True)
class Change:
    kind: str
    strength: int = field(default=0, kw_only=True)  # of two changes of one kind, the stronger saves more
    title: str = field(compare=False)  # reads on after "Use"
    effect: Effect = field(compare=False)
    cost: str = field(compare=False)
    edit: Edit = field(compare=False)
    lines: Lines = field(compare=False)


def changes_for(job: PlannedJob) -> dict[str, Change]:
    """By kind, without those that the job has made already. Splits and more GPUs come in several strengths."""
    own = _training_changes(job) if job.run.train else _inference_changes(job)
    return {change.kind: change for change in (*_common_changes(job), *own)}


def _common_changes(job: PlannedJob) -> Iterator[Change]:
    run, choice, half = job.run, job.run.placed_under, job.half_type
    if choice.allocator == "caching" and not parse_alloc_conf(choice.alloc_conf).expandable_segments:
        setting = with_setting(choice, "expandable_segments", "True").alloc_conf
        cost = "It lowers what is reserved, not what tensors need. It works on Linux only."
        edit = Edit(alloc_conf=setting)
        yield Change(EXPANDABLE, "expandable segments", "same results", cost, edit, lines.allocator_setting(setting))
    if job.model_option("attention") == "eager":
        cost = "The attention weights can no longer be returned."
        yield Change(
            "sdpa", "SDPA attention", "same results", cost, Edit(model_options={"attention": "sdpa"}), lines.SDPA
        )
    if run.dtype == "float32" and (run.quantize != "off" or not job.is_quantized):
        if run.train and not run.lora:
            cost = "Small updates are lost to rounding." if half == "bfloat16" else OFTEN_FAILS
        elif job.published_dtype == half:
            cost = "The model is published in this type."
        else:
            cost = "Outputs differ by rounding." + (" float16 can overflow." if half == "float16" else "")
        yield Change(
            "half", f"{half} weights", "other numerics", cost, Edit({"dtype": half}), lines.weights_in(half, job)
        )
    quantizings = {
        "int8": ("8-bit weights", f"Weights are rounded to 8 bits.{_KEEPS_INPUTS if run.train else ''}"),
        "nf4": ("4-bit weights", "Weights are rounded to 4 bits, and unpacked for each product."),
    }
    if not run.train and run.autocast == "off":
        quantizings = {method: (title, f"{cost} {_SCRATCH[method]}") for method, (title, cost) in quantizings.items()}
    for method, (title, cost) in quantizings.items():
        if not job.is_quantized or (run.quantize, method) == ("int8", "nf4"):
            pasted = lines.quantized(method, job)
            yield Change(method, title, "quantized weights", cost, Edit({"quantize": method}), pasted)


def _training_changes(job: PlannedJob) -> Iterator[Change]:
    run, half = job.run, job.half_type
    if run.optimizer == "adamw":
        edit = Edit({"optimizer": "adamw-fused"})
        yield Change(
            "fused",
            "fused AdamW",
            "same results",
            "Trainer uses it by default." if job.is_from_config else "",
            edit,
            lines.FUSED_ADAMW,
        )
    if run.optimizer in ("adamw", "adamw-fused"):
        cost, edit = "The optimizer's state is rounded to 8 bits.", Edit({"optimizer": "adamw-8bit"})
        yield Change("8-bit optimizer", "8-bit AdamW", "other numerics", cost, edit, lines.ADAMW_8BIT)
    if not run.chunked_loss:
        yield Change(
            "chunked", "a chunked loss", "same results", "", Edit({"chunked_loss": True}), lines.chunked_loss(job)
        )
    if not run.checkpoint:
        yield Change(
            "checkpoint", "checkpointing", "same results", "", Edit({"checkpoint": True}), lines.checkpointing(job)
        )
    if run.autocast == "off":
        cost = f"Products are computed in {half}."
        yield Change(
            "autocast", "mixed precision", "other numerics", cost, Edit({"autocast": half}), lines.autocast(half)
        )
    if not run.lora:
        cost = "Only adapters are trained, so it needs pretrained weights."
        edit = Edit({"lora": LORA_RANK})
        yield Change("lora", f"LoRA of rank {LORA_RANK}", "adapters only", cost, edit, lines.lora(LORA_RANK, job))
    if run.gpus > 1 and run.parallel == "ddp":
        cost = "Weights are gathered for each pass."
        yield Change(
            "fsdp", "FSDP2 in place of DDP", "same results", cost, Edit({"parallel": "fsdp"}), lines.fsdp(run.gpus, job)
        )


def _inference_changes(job: PlannedJob) -> Iterator[Change]:
    if not job.run.generate:
        cost = "Only the last position's logits are kept. Each further token adds to the KV cache."
        edit = Edit({"generate": True}, {"new_tokens": "1"})
        yield Change("generate", "generate() for one token", "other output", cost, edit, lines.GENERATE)
    elif job.run.cache == "growing":
        cost = "The cache takes its full length from the first token."
        yield Change("static", "a static KV cache", "same results", cost, Edit({"cache": "static"}), lines.STATIC_CACHE)


def splits_for(job: PlannedJob) -> list[Change]:
    """Each way to take the batch in equal parts, the mildest first."""
    batch, mixes_samples = job.batch or 1, job.has_batch_norm and job.run.train
    low = [parts for parts in range(1, math.isqrt(batch) + 1) if batch % parts == 0]
    divisors = sorted({*low, *(batch // parts for parts in low)} - {1})
    # Batch normalisation cannot train on one sample.
    return [_split(job, parts) for parts in divisors if batch // parts > 1 or not mixes_samples]


def _split(job: PlannedJob, parts: int) -> Change:
    size, run = (job.batch or 1) // parts, job.run
    shapes = {job.batch_name: str(size)}
    if not run.train:
        cost = f"The same inputs take {parts} calls."
        title, pasted = f"batches of {size}", Lines(batch=size)
        return Change(SPLIT, title, "same results", cost, Edit(shapes=shapes), pasted, strength=parts)
    count = run.accumulate * parts
    title, edit = f"{count} micro-batches of {size}", Edit({"accumulate": count}, shapes)
    effect: Effect = "other numerics" if job.has_batch_norm else "same results"
    cost = (
        "Batch normalisation sees fewer samples."
        if job.has_batch_norm
        else "The gradients are the same, unless the loss compares samples."
    )
    return Change(SPLIT, title, effect, cost, edit, lines.accumulation(size, count, job), strength=parts)


def sharded_over(job: PlannedJob, gpus: int) -> Change:
    """Each GPU takes as small a share of the samples as keeps the effective batch, or as comes nearest to it."""
    run, batch = job.run, job.batch or 1
    fewer = gpus // run.gpus
    fewer_passes = math.gcd(fewer, run.accumulate)
    fewer_samples = math.gcd(fewer // fewer_passes, batch)
    edit = Edit({"gpus": gpus, "parallel": "fsdp"})
    if fewer_passes > 1:
        edit.run["accumulate"] = run.accumulate // fewer_passes
    if fewer_samples > 1:
        edit.shapes[job.batch_name] = str(batch // fewer_samples)
    growth = fewer // fewer_passes // fewer_samples
    cost = f"The effective batch is {growth} times as large." if growth > 1 else ""
    pasted = lines.fsdp(gpus, job)
    if fewer_passes * fewer_samples > 1:
        pasted += lines.accumulation(batch // fewer_samples if job.batch else 0, run.accumulate // fewer_passes, job)
    return Change(MORE_GPUS, f"FSDP2 over {gpus} GPUs", "more GPUs", cost, edit, pasted, strength=gpus)
