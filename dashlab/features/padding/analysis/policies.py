"""Padding policies, and the settings that decide which are compared."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "none", "longest", "multiple", "powers", "maximum", "own", "best", "sorted", "budget", "resize", "aspect"
]
DESCRIPTIONS: dict[Kind, str] = {
    "none": "Each request runs alone, at its own size.",
    "longest": "Requests are batched as they arrive, and padded to the longest in their batch.",
    "multiple": "Requests are batched as they arrive, and the longest in the batch is rounded up.",
    "powers": "Each request is padded to the next power of two.",
    "maximum": "Every request is padded to the longest of them all.",
    "own": "Each request is padded to the next size in your list.",
    "best": "Each request is padded to the next boundary. No other choice of that many boundaries wastes less.",
    "sorted": "Each window of requests is sorted, then batched and padded to the longest in the batch.",
    "budget": "Each window of requests is sorted, and a batch grows while its padded size is within the budget.",
    "resize": "Each image is scaled to one long side, keeping its aspect ratio, and padded to a square.",
    "aspect": "Each image is scaled to one long side, and padded to the smallest of the best buckets that holds it.",
}


@dataclass(frozen=True)
class Policy:
    """Fields that its kind does not use stay at their defaults, so that equal policies share their results.

    Multiples, boundaries and the budget are in the log's own unit, so those for durations may have fractions.
    """

    kind: Kind
    batch: int = 1
    count: int = 0
    multiple: float = 0  # 0 for none
    boundaries: tuple[float, ...] = ()
    window: int = 0
    budget: float = 0
    long_side: int = 0
    by_flops: bool = False
    mixed: bool = False  # batched on arrival and padded to the bucket of the longest, rather than queued by bucket
    unit: str = ""  # of time, for its name

    @property
    def has_fixed_shapes(self) -> bool:
        return self.kind in ("powers", "maximum", "own", "best", "resize", "aspect")

    @property
    def name(self) -> str:
        buckets = "bucket" if self.count == 1 else "buckets"
        powers = "powers" if self.count > 1 else "power"
        return {
            "none": "No padding",
            "longest": "Longest in the batch",
            "multiple": f"Multiple of {self._with_unit(self.multiple)}",
            "powers": f"{self.count} {powers} of two" if self.count else "Powers of two",
            "maximum": "The maximum",
            "own": "Your buckets",
            "best": f"Best {self.count} {buckets}",
            "sorted": f"Sorted within {self.window:,}",
            "budget": f"Budget of {self._with_unit(self.budget)}",
            "resize": f"Long side {self.long_side:,}, square",
            "aspect": f"Long side {self.long_side:,}, {self.count} {buckets}",
        }[self.kind]

    def _with_unit(self, length: float) -> str:
        return f"{length:,} {self.unit.removesuffix('s') if length == 1 else self.unit}".strip()

    @property
    def description(self) -> str:
        text = DESCRIPTIONS[self.kind]
        if self.kind not in ("powers", "own", "best", "aspect"):
            return text
        if self.mixed:
            return f"{text} Batches form on arrival, and take the bucket of their longest request."
        return f"{text} It is batched with others of its bucket."


@dataclass(frozen=True)
class PolicySettings:
    batch: int = 16
    count: int = 8
    multiple_of: float = 0  # of the planned boundaries; 0 for none
    by_flops: bool = False  # what the planner minimises
    mixed: bool = False
    multiples: tuple[float, ...] = (8, 64)
    boundaries: tuple[float, ...] = ()
    window: int = 256
    budget: float = 0  # 0 for the power of two that holds a batch of average requests
    long_side: int = 224
    unit: str = ""  # of time, where lengths have fractions

    def planned(self, images: bool) -> Policy:
        if images:
            return Policy(
                "aspect", self.batch, self.count, self.multiple_of, long_side=self.long_side, by_flops=self.by_flops
            )
        return Policy("best", self.batch, self.count, self.multiple_of, by_flops=self.by_flops, mixed=self.mixed)

    def policies(self, images: bool, mean_elements: float) -> list[Policy]:
        batch = self.batch
        budget = self.budget or 1 << (max(1, round(batch * mean_elements)) - 1).bit_length()
        found = [Policy("none"), Policy("longest", batch)]
        found += [Policy("multiple", batch, multiple=step, unit=self.unit) for step in dict.fromkeys(self.multiples)]
        found += [Policy("maximum", batch), Policy("powers", batch, 0 if images else self.count, mixed=self.mixed)]
        if images:
            found.append(Policy("resize", batch, long_side=self.long_side))
        elif self.boundaries:
            found.append(Policy("own", batch, boundaries=self.boundaries, mixed=self.mixed))
        found += [self.planned(images), Policy("sorted", batch, window=self.window)]
        return [*found, Policy("budget", window=self.window, budget=budget, unit=self.unit)]
