"""Runs a script through `dashlab predict`, as a user would."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from dashlab.records import limits

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
NO_STEP_LIMIT = 10_000  # every script ends by itself
NO_TIME_LIMIT = {limits.JOB_SECONDS.variable: "86400"}  # or a busy machine would cut the longest scripts short
_FIGURE = re.compile(r"^([a-z ]+): (\d+)$", re.MULTILINE)


class ScriptFailedError(Exception):
    pass


class Prediction(NamedTuple):
    summary: dict[str, Any]
    printed: dict[str, int]  # the script's lines of the form "peak allocated: 1234"


def predict_command(script_and_arguments: list[str], target: str, gpus: int = 1) -> list[str]:
    flags = ["--target", target, "--gpus", str(gpus), "--steps", str(NO_STEP_LIMIT), "--json"]
    return [sys.executable, "-m", "dashlab", "predict", *flags, *script_and_arguments]


def predict(script_and_arguments: list[str], folder: Path, target: str, gpus: int) -> Prediction:
    command = predict_command(script_and_arguments, target, gpus)
    process = subprocess.run(command, cwd=folder, env=os.environ | NO_TIME_LIMIT, capture_output=True, text=True)
    if process.returncode:
        raise ScriptFailedError(process.stderr[-3000:])
    printed = {name: int(value) for name, value in _FIGURE.findall(process.stderr)}
    return Prediction(json.loads(process.stdout), printed)
