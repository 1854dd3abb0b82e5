"""Runs one job to its end, with its progress on standard error."""

import sys
import time
from collections.abc import Callable

from dashlab.cli.output import show_progress
from dashlab.cli.overwriting import check_not_output
from dashlab.jobs.launch import FreshLauncher
from dashlab.jobs.runner import Runner
from dashlab.records.messages import plain
from dashlab.records.tasks import Result, Task

_SECONDS_BETWEEN_LOGGED_LINES = 3


def finish(
    spec: Task[Result],
    use_cache: bool,
    on_first_part: Callable[[Result], None] | None = None,
    logs_progress: bool = False,
) -> Result:
    """`on_first_part` is not called if the whole result comes first.

    A terminal always shows the progress. With `logs_progress`, a file or a pipe gets a line of it now and then.
    """
    runner = Runner(FreshLauncher())
    job = runner.submit(spec, use_cache)
    logged, logged_at = "", time.monotonic()
    try:
        while not job.finished.wait(0.2):
            if on_first_part and (part := job.result_so_far()):
                show_progress("")
                on_first_part(part)
                on_first_part = None
            show_progress(text := job.progress.text)
            is_due = text != logged and time.monotonic() - logged_at > _SECONDS_BETWEEN_LOGGED_LINES
            if logs_progress and is_due and not sys.stderr.isatty():
                print(plain(text), file=sys.stderr, flush=True)
                logged, logged_at = text, time.monotonic()
    finally:
        runner.release(job)
        job.finished.wait()
        show_progress("")
    check_not_output(job.sources)
    return job.result()
