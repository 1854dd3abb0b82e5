"""The whole plan for fine-tuning Llama-8B on an RTX 4090, against importing torch and transformers."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.fit import timed
from benchmarks.report import Ratio
from benchmarks.whole_log import import_seconds

ROUNDS = 3
JOB = ["llama-3.1-8b", "--train", "--dtype", "bfloat16", "--shape", "seq=2048", "--target", "rtx-4090"]


def seconds_to_verdict_and_end() -> tuple[float, float]:
    command = [sys.executable, "-m", "dashlab", "plan", *JOB, "--no-cache"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        next(line for line in process.stdout if line.startswith("Does not fit"))
        verdict = time.perf_counter() - start
        assert "and fits" in process.stdout.read()
    return verdict, time.perf_counter() - start


def check_recommendation() -> None:
    recommended = json.loads(timed("-m", "dashlab", "plan", *JOB, "--json")[1])["recommended"]
    summary = json.loads(timed("-m", "dashlab", "run", *JOB, *recommended["flags"], "--json", "--no-cache")[1])
    assert (summary["ooms"], summary["peak_reserved_bytes"]) == (0, recommended["peak_reserved_bytes"])


def measure() -> Iterator[Ratio]:
    rounds = [(import_seconds(), *seconds_to_verdict_and_end()) for _ in range(ROUNDS)]
    imports, verdict, whole = map(median, zip(*rounds, strict=True))
    check_recommendation()
    yield Ratio("The verdict for Llama-8B in training ÷ the imports", verdict, imports, None)
    yield Ratio("Its whole plan ÷ the imports", whole, imports, 8)
