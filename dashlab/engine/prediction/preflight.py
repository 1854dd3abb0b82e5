"""Refuses a real run that would not fit this machine, by predicting its largest step first."""

import math
import os
import signal
from dataclasses import replace
from typing import NoReturn

import torch

from dashlab.engine.prediction.predictor import Predictor
from dashlab.engine.recording.resident import resident_bytes
from dashlab.engine.running.stepper import check_one_gpu, open_model
from dashlab.records import limits
from dashlab.records.errors import Flag, TooLargeError
from dashlab.records.sizes import format_size
from dashlab.records.specs import Record
from dashlab.workloads import is_known_to_be_small

_MOST_SECONDS = 30


def check_fits_here(spec: Record) -> None:
    """In a child process, since hollow tensors could stay in the caches of the model's libraries.

    Whatever else goes wrong there is left for the real run to report.
    """
    check_one_gpu(spec)
    if spec.device != "cpu" or is_known_to_be_small(spec.model, spec.options, spec.stream.shapes()):
        return
    if not hasattr(os, "fork"):  # as on Windows, where the job's memory limit still applies
        return
    reader, writer = os.pipe()
    if not (child := os.fork()):
        _report_peak_bytes(spec, writer, room_bytes=limits.JOB_MEMORY_BYTES.value - resident_bytes())
    os.close(writer)
    os.waitpid(child, 0)
    os.set_blocking(reader, False)  # a process that the model started may hold the other end
    with os.fdopen(reader, "rb", buffering=0) as answer:
        needed = (answer.read(64) or b"").split()
    if needed:
        refusal = limits.JOB_MEMORY_BYTES.refusal(
            f"A real run would not fit this machine, as its tensors need at least {format_size(int(needed[-1]))}"
        )
        raise TooLargeError(f"{refusal} A prediction", Flag("--predict"), " needs no memory for them.")


def _report_peak_bytes(spec: Record, writer: int, room_bytes: int) -> NoReturn:
    """Answers as soon as the room is passed, in case time runs out, and again with the peak."""
    peak_bytes = 0

    def watch(live_bytes: int) -> None:
        nonlocal peak_bytes
        if peak_bytes <= room_bytes < live_bytes:
            os.write(writer, b"%d " % live_bytes)
        peak_bytes = max(peak_bytes, live_bytes)

    try:
        torch.set_num_threads(1)  # OpenMP would wait for ever for the parent's threads, which a fork does not have
        signal.alarm(_MOST_SECONDS)
        model, shapes = open_model(spec)
        largest = max(shapes, key=lambda shape: math.prod(shape.values()))
        steps = min(len(shapes), spec.steps_at_one_shape)
        Predictor(model, replace(spec, compile="off")).predict([largest] * steps, watch=watch)
    finally:
        if peak_bytes > room_bytes:
            os.write(writer, b"%d " % peak_bytes)
        os._exit(0)
