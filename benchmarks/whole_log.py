"""Every row of the Azure conversation log through Llama-8B in inference, against importing torch and transformers."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.predicting import SHARED_DATA
from benchmarks.report import Ratio
from benchmarks.virtual_gpu import ROOT, Usage, model_folder, usage_of

LOG = SHARED_DATA / "lengths" / "azure_llm_2023_conv.csv"
ROWS = 19_366
IMPORTS = "import torch; from transformers import LlamaForCausalLM"
# The flags, and the first row that fails. Each failure empties the cache, after which every shape is played anew.
CASES = {
    "no limit": ([], None),
    "rtx-4090": (["--target", "rtx-4090"], None),
    "18 GiB": (["--capacity", "18GiB"], 1210),
    "rtx-4080": (["--target", "rtx-4080"], 1),  # which barely holds the weights, so that nearly every row fails
}


def import_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", IMPORTS], check=True)
    return time.perf_counter() - start


def predict(model: str, log: Path, rows: int, *flags: str) -> tuple[float, Usage]:
    """A whole process with its worker, and an empty cache of results."""
    shapes = ["--shape", "batch=1", "--shape", f"seq=@{log}:ContextTokens", "--steps", "all"]
    command = ["run", model, "--predict", "--dtype", "bfloat16", *shapes, *flags, "--json", "--no-cache"]
    start = time.perf_counter()
    usage = usage_of([sys.executable, "-m", "dashlab", *command], ROOT)
    seconds = time.perf_counter() - start
    assert usage.summary["steps"] == len(usage.summary["step_peaks"]) == rows
    assert usage.summary["provenance"]["traced_steps"]
    return seconds, usage


def measure() -> Iterator[Ratio]:
    if not SHARED_DATA.exists():
        print(f"Skipped the whole log's suite, which reads its model and log from {SHARED_DATA}.")
        return
    with tempfile.TemporaryDirectory() as folder:
        model, longer = model_folder("llama-8b", Path(folder)), Path(folder) / "ten_times.csv"
        header, *rows = LOG.read_text().splitlines()
        longer.write_text("\n".join([header, *rows * 10]))
        imports = min(import_seconds() for _ in range(2))
        for name, (flags, failing_row) in CASES.items():
            seconds, usage = predict(model, LOG, ROWS, *flags)
            assert (usage.summary["failure"] or {}).get("row") == failing_row
            yield Ratio(f"{ROWS:,} rows of Llama-8B, {name} ÷ the imports", seconds, imports, 6)
            yield Ratio("  Its memory ÷ 1.5 GiB", usage.resident_mib, 1536, 1, "MiB")
            more_seconds, more = predict(model, longer, 10 * ROWS, *flags)
            yield Ratio("  Ten times the rows: time", more_seconds, seconds, 10)
            yield Ratio("  Ten times the rows: memory", more.resident_mib, usage.resident_mib, 2, "MiB")
