"""The largest batch of Llama-8B in training, and its fit map, against importing torch and transformers."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.predicting import SHARED_DATA
from benchmarks.report import Ratio
from benchmarks.virtual_gpu import model_folder
from benchmarks.whole_log import import_seconds
from dashlab.cli.waiting import finish
from dashlab.features.sizing.analysis.jobs import fit_job, map_job
from dashlab.records.placement import AllocatorChoice
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record

ROUNDS = 3
CARD, LENGTH = "h200", 2048
GRID = {"batch": [1, 2, 4, 8, 16, 32, 64], "seq": [256, 512, 1024, 2048, 4096, 8192, 16384]}


def timed(*arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, *arguments], text=True)
    return time.perf_counter() - start, printed


def count_mapped_cells(model: str) -> int:
    """The page's job, in a worker that starts from nothing."""
    run = Record(str(Path(model, "config.json")), ShapeStream({"seq": str(LENGTH)}), train=True, dtype="bfloat16")
    cells = finish(map_job(fit_job(run, AllocatorChoice(capacity_bytes=1), CARD, "batch", 1), GRID), use_cache=False)
    return sum(cell.smallest_capacity_bytes is not None for cell in cells)


def measure() -> Iterator[Ratio]:
    if not SHARED_DATA.exists():
        print(f"Skipped the suite of fit, which reads its model from {SHARED_DATA}.")
        return
    with tempfile.TemporaryDirectory() as folder:
        model, imports, fits, maps = model_folder("llama-8b", Path(folder)), [], [], []
        flags = ["--train", "--dtype", "bfloat16", "--shape", f"seq={LENGTH}", "--target", CARD, "--vary", "batch"]
        for _ in range(ROUNDS):
            imports.append(import_seconds())
            seconds, printed = timed("-m", "dashlab", "fit", model, *flags, "--json", "--no-cache")
            assert json.loads(printed)["largest"] > 1
            fits.append(seconds)
            seconds, printed = timed("-m", "benchmarks.fit", model)
            assert int(printed) == len(GRID["batch"]) * len(GRID["seq"])
            maps.append(seconds)
    yield Ratio("fit for Llama-8B in training ÷ the imports", median(fits), median(imports), 3)
    yield Ratio(f"Its map of {printed.strip()} cells ÷ the imports", median(maps), median(imports), 4)


if __name__ == "__main__":
    print(count_mapped_cells(sys.argv[1]))
