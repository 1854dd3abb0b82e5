"""512 new tokens of Qwen-7B, and the largest batch that can generate them, against importing the libraries."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.fit import timed
from benchmarks.predicting import SHARED_DATA
from benchmarks.report import Ratio
from benchmarks.virtual_gpu import model_folder
from benchmarks.whole_log import import_seconds

ROUNDS = 3
FLAGS = ["--generate", "--dtype", "bfloat16", "--target", "l4", "--shape", "seq=1020", "--shape", "new_tokens=512"]


def measure() -> Iterator[Ratio]:
    if not SHARED_DATA.exists():
        print(f"Skipped the suite of generation, which reads its model from {SHARED_DATA}.")
        return
    with tempfile.TemporaryDirectory() as folder:
        model, imports = model_folder("qwen-7b", Path(folder)), []
        seconds: dict[str, list[float]] = {"growing": [], "static": [], "fit": []}
        for _ in range(ROUNDS):
            imports.append(import_seconds())
            for cache in ("growing", "static"):
                flags = [*FLAGS, "--shape", "batch=8", "--cache", cache, "--json", "--no-cache"]
                took, printed = timed("-m", "dashlab", "run", model, *flags)
                assert json.loads(printed)["provenance"]["formulas"]
                seconds[cache].append(took)
            took, printed = timed("-m", "dashlab", "fit", model, *FLAGS, "--vary", "batch", "--json", "--no-cache")
            assert json.loads(printed)["largest"] > 1
            seconds["fit"].append(took)
    for cache in ("growing", "static"):
        title = f"512 new tokens of Qwen-7B with a {cache} cache ÷ the imports"
        yield Ratio(title, median(seconds[cache]), median(imports), 4)
    yield Ratio("fit for those tokens ÷ the imports", median(seconds["fit"]), median(imports), 6)
