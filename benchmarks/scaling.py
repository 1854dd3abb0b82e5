"""What ten times the steps costs: recording, saving, opening, analysing and drawing."""

import io
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import Ratio
from dashlab.records.sizes import KIB

STEPS = 100


def peak_resident_mib() -> float:
    """Not getrusage, whose peak a process inherits from its parent."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / KIB


def whole_job(steps: int) -> tuple[float, float]:
    """Seconds, and the growth of peak resident memory in MiB. Start-up would flatter the ratio, and is left out."""
    from dashlab.analysis.analysed_run import AnalysedRun
    from dashlab.analysis.findings import findings
    from dashlab.analysis.series import by_event
    from dashlab.charts.address_time import address_time, whole_run
    from dashlab.charts.timeline import ratios
    from dashlab.engine.running.model_run import record_model
    from dashlab.formats.run_reader import load_run
    from dashlab.formats.run_writer import save_run
    from dashlab.records.shapes import ShapeStream
    from dashlab.records.specs import Record

    def job(count: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            # Short sequences, so that the costs are dashlab's rather than the model's.
            save_run(record_model(Record("transformer", ShapeStream({"seq": "8..64"}, count))), Path(folder, "run"))
            analysed = AnalysedRun(load_run(Path(folder, "run")))
        findings(analysed)
        for figure in (ratios(analysed, by_event(analysed)), address_time(analysed, whole_run(analysed))):
            figure.write_json(io.StringIO())

    before = peak_resident_mib()
    job(1)
    start = time.perf_counter()
    job(steps)
    return time.perf_counter() - start, peak_resident_mib() - before


def measure() -> Iterator[Ratio]:
    def in_a_new_process(steps: int) -> list[float]:
        command = [sys.executable, "-m", "benchmarks.scaling", str(steps)]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(3)]
        return [sorted(values)[1] for values in zip(*runs, strict=True)]

    (few_seconds, few_mib), (many_seconds, many_mib) = in_a_new_process(STEPS), in_a_new_process(10 * STEPS)
    yield Ratio(f"{10 * STEPS} steps ÷ {STEPS}: time", many_seconds, few_seconds, 12)
    yield Ratio(f"{10 * STEPS} steps ÷ {STEPS}: growth of peak memory", many_mib, few_mib, 12, "MiB")


if __name__ == "__main__":
    print(json.dumps(whole_job(int(sys.argv[1]))))
