"""Runs one job to its end, with its progress on the terminal."""

import sys
from collections.abc import Callable

from dashlab.cli.output import plain
from dashlab.cli.overwriting import check_not_output
from dashlab.jobs.launch import FreshLauncher
from dashlab.jobs.runner import Runner
from dashlab.records.tasks import Result, Task


def finish(spec: Task[Result], use_cache: bool, on_first_part: Callable[[Result], None] | None = None) -> Result:
    """`on_first_part` is not called if the whole result comes first."""
    runner = Runner(FreshLauncher())
    job = runner.submit(spec, use_cache)
    try:
        while not job.finished.wait(0.2):
            if on_first_part and (part := job.result_so_far()):
                _clear_progress()
                on_first_part(part)
                on_first_part = None
            if sys.stderr.isatty():
                print(f"\r\x1b[K{plain(job.progress.text)[:78]}", end="", file=sys.stderr, flush=True)
    finally:
        runner.release(job)
        job.finished.wait()
        _clear_progress()
    check_not_output(job.sources)
    return job.result()


def _clear_progress() -> None:
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
