"""The virtual GPU's cost: a step against the fake-tensor predictor of an earlier release, and a 70B model's memory."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.predicting import NO_TIME_LIMIT, SHARED_DATA, predict_command
from benchmarks.report import Ratio
from benchmarks.workloads import SCRIPTS
from dashlab.records.sizes import GIB, MIB

ROOT = Path(__file__).parents[1]
FAKE_TENSOR_RELEASE = "2db73ac"
STEPS = 11
LENGTHS = "256..2048"  # new in each step, so that the layouts which the virtual GPU remembers do not flatter it


class Usage(NamedTuple):
    processor_seconds: float
    resident_mib: float
    summary: dict[str, Any]


def usage_of(command: list[str], source: Path) -> Usage:
    """Runs the dashlab in `source`. Its workers count too, and are sampled since not all are waited for."""
    seconds: dict[int, float] = {}  # by process
    resident = 0
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as output:
        environment = os.environ | NO_TIME_LIMIT | {"PYTHONPATH": str(source), "DASHLAB_CACHE_DIR": cache}
        with psutil.Popen(command, cwd=source, env=environment, stdout=output, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    seconds |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
                    resident = max(resident, sum(member.memory_info().rss for member in family))
                time.sleep(0.03)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Usage(sum(seconds.values()), resident / MIB, json.load(output))


def model_folder(name: str, parent: Path) -> str:
    (parent / name).mkdir()
    shutil.copy(SHARED_DATA / "models" / f"{name}.json", parent / name / "config.json")
    return str(parent / name)


def training_seconds(source: Path, model: str, steps: int) -> float:
    flags = ["--predict", "--train", "--dtype", "bfloat16", "--shape", f"seq={LENGTHS}", "--steps", str(steps)]
    usage = usage_of([sys.executable, "-m", "dashlab", "run", model, *flags, "--json", "--no-cache"], source)
    assert usage.summary["steps"] == steps
    assert usage.summary["peak_requested_bytes"] > 59 * GIB  # weights, gradients and AdamW's two states
    return usage.processor_seconds


def step_costs(model: str, release: Path) -> Iterator[Ratio]:
    """A step's cost is what the further steps add to a process that takes one."""
    our_first, ours, its_first, its = (
        training_seconds(source, model, steps) for source in (ROOT, release) for steps in (1, STEPS)
    )
    our_step, its_step = (ours - our_first) / (STEPS - 1), (its - its_first) / (STEPS - 1)
    yield Ratio("A Llama-8B training step ÷ with fake tensors", our_step, its_step, 0.25)
    yield Ratio(f"{STEPS} such steps with start-up ÷ with fake tensors", ours, its)


def trainer_memory(model: str) -> Ratio:
    usage = usage_of(predict_command([str(SCRIPTS / "trainer_lora.py"), model], "b200"), ROOT)
    assert len(usage.summary["step_peaks"]) == 6
    assert usage.summary["peak_requested_bytes"] > 131 * GIB  # the weights
    return Ratio("Trainer, Llama-70B with LoRA: host memory ÷ 2 GiB", usage.resident_mib, 2048, 1, "MiB")


def measure() -> Iterator[Ratio]:
    if not SHARED_DATA.exists():
        print(f"Skipped the virtual GPU's suite, which reads its models from {SHARED_DATA}.")
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield trainer_memory(model_folder("llama-70b", folder))
        archive = subprocess.check_output(["git", "archive", FAKE_TENSOR_RELEASE], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder / "release", filter="data")
        yield from step_costs(model_folder("llama-8b", folder), folder / "release")
