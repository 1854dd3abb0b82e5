"""Opening, replaying and scrubbing snapshots of a million events, made from one steady step of a real one."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks import repaint
from benchmarks.report import Ratio
from dashlab.allocators.compiled.loading import WAITS_FROM, loader
from dashlab.allocators.replay import replay, replay_with
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.opening.export import as_snapshot
from dashlab.analysis.opening.files import open_file
from dashlab.formats.snapshot import load_snapshot
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.sizes import MIB
from dashlab.records.trace import Trace
from tests.support import harness

STEADY_STEP = Path(__file__).parents[2] / "shared" / "data" / "snapshots" / "lm-medium-ctx1024-inference.pickle"
EVENTS = 1_000_000
ROUNDS = 5
COMMAND_ROUNDS = 3


def write_large_snapshot(path: Path) -> int:
    """As in a real file, each event has its own list of frames, and the frames are shared. Returns its allocations."""
    snapshot = load_snapshot(STEADY_STEP, STEADY_STEP.name)
    step = snapshot["device_traces"][0]
    duration_us = step[-1]["time_us"] - step[0]["time_us"] + 1
    snapshot["device_traces"][0] = events = [
        event | {"frames": list(event["frames"]), "time_us": event["time_us"] + repeat * duration_us}
        for repeat in range(-(-EVENTS // len(step)))
        for event in step
    ]
    with path.open("wb") as file:
        pickle.dump(snapshot, file)
    return sum(event["action"] == "alloc" for event in events)


def with_varied_sizes(run: Run) -> Run:
    """No two steps are alike: each is scaled as by a change of batch, and each request is then moved by up to 5%."""
    trace, random = run.trace, np.random.default_rng(0)
    scale = random.uniform(0.25, 2, len(trace.shapes))[trace.step] * random.uniform(0.95, 1.05, len(trace))
    trace = replace(trace, size=np.ceil(trace.size * scale).astype(np.int64))
    return replace(run, trace=trace, placement=replay(trace, AllocatorChoice()))


def write_snapshot_of(run: Run, path: Path) -> None:
    snapshot = as_snapshot(AnalysedRun(run))
    for event in snapshot["device_traces"][0]:
        event["frames"] = list(event["frames"])
    with path.open("wb") as file:
        pickle.dump(snapshot, file)


def replay_speed(trace: Trace) -> Ratio:
    seconds, addresses = [], []
    for compiled in (loader.ready_for(WAITS_FROM), None):
        start = time.process_time()
        addresses.append(replay_with(compiled, trace, AllocatorChoice()).address)
        seconds.append(time.process_time() - start)
    assert np.array_equal(addresses[0], addresses[1])
    return Ratio("Replaying a million varied events ÷ the readable allocator", seconds[0], seconds[1])


def commands_against_inspect(path: Path, kind: str) -> Iterator[Ratio]:
    def seconds(command: str) -> float:
        output = ["-o", str(path.with_suffix(".html"))] if command == "report" else []
        arguments = [sys.executable, "-m", "dashlab", command, str(path), *output, "--json", "--no-cache"]
        taken, _, printed = whole_process(arguments, str(path.parent))
        assert json.loads(printed)
        return taken

    rounds = [[seconds(command) for command in ("inspect", "advise", "report")] for _ in range(COMMAND_ROUNDS)]
    inspect, advise, report = (median(times) for times in zip(*rounds, strict=True))
    yield Ratio(f"advise on a million {kind} events ÷ inspect", advise, inspect, 1.5)
    yield Ratio(f"report on a million {kind} events ÷ inspect", report, inspect)


def measure_replays(repeated: Path) -> Iterator[Ratio]:
    run, varied = with_varied_sizes(open_file(repeated, repeated.name)), repeated.with_name("varied.pickle")
    yield replay_speed(run.trace)  # which compiles the allocators, if this installation has not yet
    write_snapshot_of(run, varied)
    yield from commands_against_inspect(repeated, "repeated")
    yield from commands_against_inspect(varied, "varied")


def whole_process(command: list[str], cache: str) -> tuple[float, float, bytes]:
    """Seconds, the peak MiB resident in the process and its children together, and its output."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"DASHLAB_CACHE_DIR": cache}) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(member.memory_info().rss for member in [root, *root.children()]))
            time.sleep(0.03)
        return time.perf_counter() - start, peak / MIB, process.communicate()[0]


def measure() -> Iterator[Ratio]:
    if not STEADY_STEP.exists():
        print("Skipped the snapshot benchmark: it needs the reference data in ../shared.")
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.pickle")
        allocations = write_large_snapshot(path)
        inspect = [sys.executable, "-m", "dashlab", "inspect", str(path), "--json", "--no-cache"]
        load = [sys.executable, "-c", "import pickle, sys; snapshot = pickle.load(open(sys.argv[1], 'rb'))", str(path)]
        ours, plain = zip(
            *((whole_process(inspect, folder), whole_process(load, folder)) for _ in range(ROUNDS)), strict=True
        )
        summary = json.loads(ours[0][2])
        assert (summary["allocations"], summary["placement_match"]) == (allocations, 1), summary
        for name, column, target, unit in (("time", 0, 1.2, "s"), ("memory", 1, 1.5, "MiB")):
            medians = (median(run[column] for run in runs) for runs in (ours, plain))
            yield Ratio(
                f"Inspecting a million events ÷ pickle.load: {name}", next(medians), next(medians), target, unit
            )
        yield from measure_replays(path)

        with (
            harness.serving(Path(folder), [*harness.DASHLAB, str(path)]) as server,
            repaint.floor_server(Path(folder)) as floor_server,
            harness.chromium() as browser,
        ):
            floor, page = (repaint.watched(browser, url) for url in (floor_server.url, f"{server.url}/blocks"))
            yield repaint.against_floor(
                "Scrubbing a million events",
                page,
                action=repaint.scrub(page),
                floor=floor,
                floor_action=repaint.scrub(floor),
                target=3,
            )
