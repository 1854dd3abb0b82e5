"""Whether aligned sizes are faster: the verdict of a measurement, and NVIDIA's documented rule, kept apart."""

import math
from dataclasses import dataclass
from typing import Literal

from dashlab.features.padding.analysis.buckets import round_up
from dashlab.features.padding.records.alignment import USUAL_SIZES, Operation, Product, Products, SweepSizes, TimedSize
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.shapes import format_shape
from dashlab.records.timings import format_seconds

# Tensor Cores are most efficient on 16 bytes. float32 reaches them only as TF32.
MULTIPLES = {"float16": 8, "bfloat16": 8, "float32": 4, "float64": 2, "int8": 16}
RULE = (
    "NVIDIA documents Tensor Cores as most efficient when m, k and n are multiples of 16 bytes: 8 elements of float16 "
    "or bfloat16, 4 of float32 (as TF32) and 16 of int8, and eight times as many on an A100. Since cuBLAS 11 other "
    "sizes use them too. cuBLAS's own conditions concern only the dimensions along which a matrix lies in memory, so "
    "the rows of a linear layer's forward pass need no alignment."
)
_NEIGHBOURS = 8
_MOST_CPU_FLOPS = 10**11


def operation_flops(operation: Operation, sizes: dict[str, int]) -> int:
    return 2 * math.prod(sizes.values()) * (2 * sizes["seq"] if operation == "attention" else 1)


def compared_sizes(size: int, multiple: int) -> tuple[int, int]:
    """A size and what it would be padded to. One that is already aligned is compared with the size below it."""
    aligned = round_up(size, multiple)
    return (max(1, size - 1) if aligned == size else size), aligned


def sweep_job(
    operation: Operation, given: dict[str, int], vary: str | None, multiple: int, dtype: str, device: str
) -> SweepSizes:
    usual = USUAL_SIZES[operation]
    vary = vary or next(iter(usual))
    if unknown := [name for name in (*given, vary) if name not in usual]:
        raise InputError(f"{operation} has no dimension {unknown[0]!r}. Its dimensions: {', '.join(usual)}.")
    fixed = usual | given
    size, aligned = compared_sizes(fixed[vary], multiple)
    sizes = sorted({*range(max(1, size - _NEIGHBOURS), size + _NEIGHBOURS + 1), aligned})
    top = fixed | {vary: sizes[-1]}
    held = 4 * math.prod(top.values()) if operation == "attention" else (top["m"] + top["n"]) * top["k"]
    held = len(sizes) * held + (top["m"] * top["n"] if operation == "matmul" else 0)
    if device == "cpu":
        limits.JOB_MEMORY_BYTES.check(held * (4 if dtype == "float32" else 2), "The operands are too large")
        if (flops := operation_flops(operation, top)) > _MOST_CPU_FLOPS:
            raise InputError(
                f"One call would take {flops / 1e9:,.0f} GFLOPs, and a sweep makes over a hundred. On a CPU, choose "
                f"sizes of up to {_MOST_CPU_FLOPS / 1e9:.0f} GFLOPs."
            )
    return SweepSizes(operation=operation, fixed=fixed, vary=vary, sizes=sizes, dtype=dtype, device=device)


@dataclass(frozen=True)
class Verdict:
    name: Literal["padding is faster", "padding is slower", "no clear difference"]
    text: str
    extra_flops_fraction: float


def judge(times: list[TimedSize], vary: str, size: int, multiple: int) -> Verdict:
    by_size = {timed.size: timed for timed in times}
    own, padded = (by_size[n] for n in compared_sizes(size, multiple))
    extra, change = padded.flops / own.flops - 1, padded.time.median_s / own.time.median_s - 1
    start = f"Padding {vary} from {own.size:,} to {padded.size:,} adds {extra:.1%} more FLOPs"
    figures = f"{format_seconds(padded.time.median_s)} against {format_seconds(own.time.median_s)}"
    if padded.time.clearly_below(own.time):
        return Verdict("padding is faster", f"{start}, yet takes {-change:.0%} less time: {figures}.", extra)
    if own.time.clearly_below(padded.time):
        return Verdict("padding is slower", f"{start}, and takes {change:.0%} more time: {figures}.", extra)
    return Verdict("no clear difference", f"{start}, and makes no clear difference to the time: {figures}.", extra)


def throughput_sentence(squares: list[TimedSize]) -> str:
    best, smallest = max(squares, key=lambda timed: timed.flops_per_s), squares[0]
    half = next(timed for timed in squares if 2 * timed.flops_per_s >= best.flops_per_s)
    return (
        f"A product of {smallest.size}×{smallest.size} matrices takes {format_seconds(smallest.time.median_s)}, at "
        f"{smallest.flops_per_s / best.flops_per_s:.2%} of the best rate measured, {best.flops_per_s / 1e9:,.0f} "
        f"GFLOP/s. Half of that rate is first reached at {half.size:,}."
    )


def misses(product: Product) -> list[str]:
    """Which of m, k and n break the rule. A size of 1 makes it a product with a vector, which is exempt."""
    multiple = MULTIPLES.get(product.dtype, 1)
    return [name for name in "mkn" if (size := getattr(product, name)) > 1 and size % multiple]


def concerns_cublas(product: Product) -> bool:
    return bool(set(misses(product)) & set(product.contiguous))


def rule_sentence(found: Products) -> str:
    at = f"At {format_shape(found.shape)}" if found.shape else "At its fixed shape"
    missing = [product for product in found.products if misses(product)]
    if not missing:
        none = "every matrix product has" if found.products else "the model has no matrix product that would need"
        return f"{at}, {none} NVIDIA's documented alignment."
    calls, all_calls = (sum(product.calls for product in group) for group in (missing, found.products))
    share = sum(product.flops for product in missing) / sum(product.flops for product in found.products)
    return (
        f"{at}, {calls:,} of {all_calls:,} matrix products, with {share:.0%} of their FLOPs, miss NVIDIA's documented "
        "alignment."
    )
