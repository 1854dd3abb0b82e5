"""Runs one job to its end, with its progress on the terminal."""

import sys

from dashlab.cli.output import plain
from dashlab.cli.overwriting import check_not_output
from dashlab.jobs.launch import FreshLauncher
from dashlab.jobs.runner import Runner
from dashlab.records.tasks import Result, Task


def finish(spec: Task[Result], use_cache: bool) -> Result:
    runner = Runner(FreshLauncher())
    job = runner.submit(spec, use_cache)
    try:
        while not job.finished.wait(0.2):
            if sys.stderr.isatty():
                print(f"\r\x1b[K{plain(job.progress.text)[:78]}", end="", file=sys.stderr, flush=True)
    finally:
        runner.release(job)
        job.finished.wait()
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    check_not_output(job.sources)
    return job.result()
