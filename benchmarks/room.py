"""Thirty visitors go through the warmed lessons of a shared server at once, against one visitor on their own."""

import asyncio
import contextlib
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from websockets.exceptions import WebSocketException

from benchmarks.report import Ratio
from benchmarks.visitor import Visitor, websocket
from dashlab.features.lessons.content.topics import LESSONS
from dashlab.records.sizes import GIB
from tests.support import harness
from tests.support.places import ROOT

VISITORS = 30
PAUSE_SECONDS = (3.0, 9.0)  # between clicks, which gets through an hour's lessons in four minutes
_ARRIVAL_SECONDS = 20
_JOIN_CODE = "orchid"
# Accepting any host name makes the server shared, though it still listens on loopback alone.
_SHARED = [sys.executable, "-m", "streamlit", "run", "app.py", "--server.allowedHosts=*"]


class Outcome(NamedTuple):
    seconds: list[float]
    errors: list[str]
    server_bytes: int
    with_workers_bytes: int

    def percentile(self, share: int) -> float:
        return float(np.percentile(self.seconds, share))


async def take_lessons(port: int, seed: int, pace: float) -> tuple[list[float], list[str]]:
    """Joins, and in each lesson guesses, tries another setting, and goes on. A `pace` of 0 leaves no pauses."""
    rng = random.Random(seed)

    async def act(widget: Any, asks_for_guess: bool = False, **value: Any) -> None:
        await asyncio.sleep(pace * rng.uniform(*PAUSE_SECONDS))
        await visitor.set(widget, **value)
        if not (visitor.find("button", "guess:") if asks_for_guess else visitor.find("plotly_chart")):
            visitor.errors.append(f"{visitor.query}: no {'question' if asks_for_guess else 'chart'}")

    async def pick(group: Any, current: str) -> None:
        others = [option.content for option in group.options if option.content != current]
        await act(group, string_array_value={"data": [rng.choice(others)]})

    await asyncio.sleep(pace * rng.uniform(0, _ARRIVAL_SECONDS))
    async with websocket(port) as socket:
        visitor = Visitor(socket, "lessons")
        try:
            await visitor.open()
            await act(visitor.find("text_input")[0], asks_for_guess=True, string_value=_JOIN_CODE)
            for lesson in LESSONS:
                await act(rng.choice(visitor.find("button", f"guess:{lesson.slug}:")), trigger_value=True)
                if lesson.by_hand:
                    moves = [move for move in visitor.find("button", "by_hand:") if "MiB" in move.label]
                    await act(rng.choice(moves), trigger_value=True)
                else:
                    control = rng.choice(lesson.controls)
                    group = visitor.find("button_group", f"lesson:{lesson.slug}:{control.name}")[0]
                    await pick(group, control.show(control.start))
                if not any("-background[**" in text.body for text in visitor.find("markdown")):
                    visitor.errors.append(f"{lesson.slug}: no verdict")
                if lesson is not LESSONS[-1]:
                    await act(visitor.find("button", "lesson_next")[0], asks_for_guess=True, trigger_value=True)
        except (IndexError, OSError, WebSocketException) as error:  # a control is missing, or the server is silent
            visitor.errors.append(f"{visitor.query}: gave up with {error!r}")
        return visitor.seconds, visitor.errors


async def _run_visitors(server: harness.Server, visitors: int, pace: float) -> Outcome:
    process, peaks = psutil.Process(server.process.pid), [0, 0]
    room = asyncio.gather(*(take_lessons(server.port, seed, pace) for seed in range(visitors)))
    while not room.done():
        with contextlib.suppress(psutil.Error):
            sizes = [each.memory_info().rss for each in (process, *process.children(recursive=True))]
            peaks = [max(peaks[0], sizes[0]), max(peaks[1], sum(sizes))]
        await asyncio.wait([room], timeout=0.25)
    seconds, errors = ([item for own in part for item in own] for part in zip(*room.result(), strict=True))
    if "Traceback" in server.log.read_text():
        errors.append("a traceback in the server's log")
    return Outcome(seconds, errors, server_bytes=peaks[0], with_workers_bytes=peaks[1])


def session(folder: Path, visitors: int, pace: float) -> Outcome:
    """On a server that has just started, and has been asked for one page so that it has loaded its libraries."""
    with harness.serving(folder, _SHARED, "--server.port", DASHLAB_JOIN_CODE=_JOIN_CODE) as server:
        asyncio.run(_warm_up_server(server))
        return asyncio.run(_run_visitors(server, visitors, pace))


async def _warm_up_server(server: harness.Server) -> None:
    async with websocket(server.port) as socket:
        presenter = Visitor(socket, "lessons")
        await presenter.open()
        await presenter.set(presenter.find("text_input")[0], string_value=_JOIN_CODE)
    children = psutil.Process(server.process.pid).children()
    fork_server = next(child for child in children if "dashlab.jobs.fork_server" in child.cmdline())
    while fork_server.cpu_percent(0.5) > 5:  # it is loading torch
        await asyncio.sleep(0)


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        environment = os.environ | {"DASHLAB_CACHE_DIR": str(folder / "cache")}
        warm = [sys.executable, "-m", "dashlab", "warm"]
        subprocess.run(warm, env=environment, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
        yield from compare(folder)


def compare(folder: Path) -> Iterator[Ratio]:
    one = session(folder, 1, pace=0.1)  # with nobody else there, longer pauses would change nothing
    room = session(folder, VISITORS, pace=1)
    errors = one.errors + room.errors
    for error in errors[:10]:
        print(error, file=sys.stderr)
    yield Ratio(f"Errors ÷ responses, {VISITORS} visitors", len(errors), len(room.seconds), 0, "")
    for name, share, target in (("Median", 50, None), ("95th percentile", 95, 5)):
        ours, baseline = 1000 * room.percentile(share), 1000 * one.percentile(share)
        yield Ratio(
            f"{name} of responses, {VISITORS} visitors ÷ one", ours=ours, baseline=baseline, target=target, unit="ms"
        )
    yield Ratio("The server's peak memory ÷ 1.5 GiB", room.server_bytes / GIB, 1.5, 1, "GiB")
    yield Ratio("The same with its worker processes ÷ 1.5 GiB", room.with_workers_bytes / GIB, 1.5, 1, "GiB")
