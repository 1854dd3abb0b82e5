"""One line for each comparison."""

from typing import NamedTuple


class Ratio(NamedTuple):
    name: str
    ours: float
    baseline: float
    target: float | None = None
    unit: str = "s"

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ours > self.target * self.baseline

    def __str__(self) -> str:
        verdict = "" if self.target is None else f"target {self.target:g}×: {'MISSED' if self.missed else 'met'}"
        figures = f"{self.ours:8.2f} ÷ {self.baseline:7.2f} {self.unit:<3} = {self.ours / self.baseline:5.2f}×"
        return f"{self.name:<58}{figures}  {verdict}"
