"""Predictions against peaks published from real GPUs, and those of torch's CUDA build on a stand-in.

python -m benchmarks.accuracy            # every row, as the tables of docs/accuracy.md
python -m benchmarks.accuracy lora titan # the rows whose names contain one of these words
"""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any, NamedTuple

from tabulate import tabulate

from benchmarks.predicting import SHARED_DATA, ScriptFailedError, predict
from benchmarks.workloads import LEFT_OUT, PRINTED_AS, REBUILT, SCRIPTS
from dashlab.records.sizes import MIB

PUBLISHED = SHARED_DATA / "published-peaks.json"
STAND_IN = SHARED_DATA / "cuda-scripts"
PEAKS = ("peak allocated", "peak reserved")
MEDIAN_TARGETS = dict(zip(PEAKS, (1, 3), strict=True))  # percent
WORST_BY_FLAGS = dict(zip(PEAKS, (3, 10), strict=True))  # percent, for each row
_FITCHECK = (
    "qwen2.5-1.5b --predict --target t4 --train --dtype float16 --checkpoint --shape batch=1 --shape seq=2048 "
    "--lora 32 --lora-targets q_proj,k_proj,v_proj,o_proj"
)
BY_FLAGS = {"fitcheck-lora-qwen-eager": _FITCHECK, "fitcheck-qlora-qwen-sdpa": f"{_FITCHECK} --quantize nf4"}


class Comparison(NamedTuple):
    name: str
    quantity: str
    predicted_mib: float
    measured_mib: float

    @property
    def error_percent(self) -> float:
        return 100 * (self.predicted_mib / self.measured_mib - 1)

    def cells(self) -> list[str]:
        return [f"{self.predicted_mib:,.0f}", f"{self.measured_mib:,.0f}", f"{self.error_percent:+.2f}%"]


def published_points() -> dict[str, Any]:
    return {point["id"]: point for point in json.loads(PUBLISHED.read_text())["points"]}


def against_a_gpu(name: str, point: dict[str, Any]) -> Iterator[Comparison]:
    """Compares what the script prints, since a source may have reset the peaks or read them part of the way through."""
    workload = REBUILT[name]
    summary, printed = predict(workload.command.split(), SCRIPTS, workload.target, workload.gpus)
    for figure in point["measured"]:
        if quantity := PRINTED_AS.get(figure["quantity"]):
            if quantity not in printed:
                raise ScriptFailedError(f"It ended without printing {quantity!r}. {' '.join(summary['warnings'])}")
            yield Comparison(name, quantity, printed[quantity] / MIB, figure["mib"])


def against_the_stand_in(name: str, expected: dict[str, Any]) -> Iterator[Comparison]:
    summary = predict([name, *expected["arguments"]], STAND_IN / "scripts", "a100-80gb", expected["ranks"]).summary
    for kind in ("allocated", "reserved"):
        yield Comparison(
            name, f"peak {kind}", summary[f"peak_{kind}_bytes"] / MIB, expected[f"max_memory_{kind}"] / MIB
        )


def rows_by_flags(points: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `dashlab run` and the measured peaks, for each attention that the source tried."""
    rows = {}
    for name, arguments in BY_FLAGS.items():
        mib = {figure["quantity"]: figure["mib"] for figure in points[name]["measured"]}
        main_row = {f"{kind}_mib": mib[f"max_memory_{kind}"] for kind in ("allocated", "reserved")}
        for row in [points[name] | main_row, *points[name]["more_rows"]]:
            attention = "eager" if row["attention"] == "eager" else "sdpa"
            rows[f"flags-{name.split('-')[1]}-{attention}"] = f"{arguments} --option attention={attention}", row
    return rows


def by_flags(name: str, case: tuple[str, dict[str, Any]]) -> Iterator[Comparison]:
    arguments, row = case
    command = [sys.executable, "-m", "dashlab", "run", *arguments.split(), "--json"]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise ScriptFailedError(process.stderr[-3000:])
    for kind in ("allocated", "reserved"):
        predicted = json.loads(process.stdout)[f"peak_{kind}_bytes"]
        yield Comparison(name, f"peak {kind}", predicted / MIB, row[f"{kind}_mib"])


def print_table(rows: list[list[str]], headers: list[str]) -> None:
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True), end="\n\n", flush=True)


def print_peaks(comparisons: list[Comparison], truth: str) -> None:
    """One row for each workload, then the figures that are not its peaks."""
    cells = {(each.name, each.quantity): each.cells() for each in comparisons}
    names = dict.fromkeys(each.name for each in comparisons)
    rows = [[f"`{name}`", *(cell for peak in PEAKS for cell in cells.get((name, peak), [""] * 3))] for name in names]
    print_table(rows, ["Workload", "Allocated: predicted", truth, "Error", "Reserved: predicted", truth, "Error"])
    if others := [
        [f"`{each.name}`", each.quantity, *each.cells()] for each in comparisons if each.quantity not in PEAKS
    ]:
        print_table(others, ["Workload", "Figure", "Predicted", truth, "Error"])


def medians_are_met(comparisons: list[Comparison]) -> bool:
    met = True
    for quantity, target in MEDIAN_TARGETS.items():
        if errors := [abs(each.error_percent) for each in comparisons if each.quantity == quantity]:
            verdict = f"target {target}%: {'met' if median(errors) <= target else 'MISSED'}"
            figures = f"median error {median(errors):.2f}%, worst {max(errors):.2f}%"
            print(f"{quantity}, {len(errors)} rows: {figures}, {verdict}")
            met &= median(errors) <= target
    return met


def each_is_met(comparisons: list[Comparison]) -> bool:
    met = all(abs(each.error_percent) <= WORST_BY_FLAGS[each.quantity] for each in comparisons)
    targets = " and ".join(f"{target}% {quantity}" for quantity, target in WORST_BY_FLAGS.items())
    print(f"Each row within {targets}: {'met' if met else 'MISSED'}")
    return met


def main(words: Sequence[str]) -> bool:
    """Whether every chosen script ran, and the errors are within their targets."""
    points = {name: point for name, point in published_points().items() if name not in LEFT_OUT}
    scripts = json.loads((STAND_IN / "expected.json").read_text())["scripts"]
    flagged = rows_by_flags(points)
    names = [*points, *flagged, *scripts]
    if unknown := [word for word in words if not any(word in name for name in names)]:
        sys.exit(f"No row's name contains {unknown[0]!r}. The rows are {', '.join(names)}.")
    tables: list[tuple[str, Any, dict[str, Any], Any]] = [
        ("GPU", against_a_gpu, points, medians_are_met),
        ("GPU", by_flags, flagged, each_is_met),
        ("Stand-in", against_the_stand_in, scripts, medians_are_met),
    ]
    passed = True
    for truth, compare, cases, is_met in tables:
        comparisons: list[Comparison] = []
        for name, case in cases.items():
            if not words or any(word in name for word in words):
                print(f"Predicting {name}", file=sys.stderr, flush=True)
                try:
                    comparisons += compare(name, case)
                except ScriptFailedError as error:
                    print(f"{name} FAILED:\n{error}", flush=True)
                    passed = False
        if comparisons:
            print_peaks(comparisons, truth)
            passed &= is_met(comparisons)
            print()
    return passed


if __name__ == "__main__":
    if not PUBLISHED.exists():
        sys.exit(f"The figures to compare with are other people's, and are read from {SHARED_DATA}, which is missing.")
    sys.exit(0 if main(sys.argv[1:]) else "A script failed, or a target was missed.")
