"""A measured time, with its spread and the device that it was measured on."""

from dataclasses import dataclass
from statistics import quantiles


@dataclass(frozen=True)
class Timing:
    median_s: float
    low_s: float  # the lower quartile
    high_s: float  # the upper quartile
    rounds: int
    device: str

    @classmethod
    def of(cls, seconds: list[float], device: str) -> "Timing":
        low, median, high = quantiles(seconds, method="inclusive") if len(seconds) > 1 else seconds * 3
        return cls(median, low, high, len(seconds), device)

    def clearly_below(self, other: "Timing") -> bool:
        """Their middle halves do not overlap, and they differ by more than a machine drifts between rounds."""
        return self.high_s < other.low_s and self.median_s < 0.95 * other.median_s

    def __str__(self) -> str:
        return f"{format_seconds(self.median_s)} ({format_seconds(self.low_s)} to {format_seconds(self.high_s)})"


def format_seconds(seconds: float) -> str:
    name, unit = next((pair for pair in (("s", 1), ("ms", 1e-3)) if abs(seconds) >= pair[1]), ("µs", 1e-6))
    return f"{float(f'{seconds / unit:.3g}'):,g} {name}"
