"""The command that readies a server for a room of visitors."""

import argparse
import math
import os
import sys
import time
from importlib.util import find_spec

from dashlab.allocators.compiled.loading import WAITS_FROM, loader
from dashlab.cli import flags
from dashlab.cli.output import print_result, show_progress
from dashlab.jobs.cluster.host import SCHEDULER_VARIABLE, cluster_at
from dashlab.jobs.launch import fastest_launcher
from dashlab.jobs.runner import Runner
from dashlab.records.cache_folder import cache_root
from dashlab.records.errors import InputError, WorkerError

_SECONDS_BETWEEN_LOGGED_LINES = 3


class _Progress:
    """One line that changes on a terminal. A file or a pipe gets a new line now and then."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._logged, self._logged_at = "", -math.inf

    def show(self, done: int) -> None:
        text = f"{done} of {self._total} jobs are done."
        show_progress(text)
        is_due = text != self._logged and time.monotonic() - self._logged_at >= _SECONDS_BETWEEN_LOGGED_LINES
        if is_due and not sys.stderr.isatty():
            print(text, file=sys.stderr, flush=True)
            self._logged, self._logged_at = text, time.monotonic()


def warm(arguments: argparse.Namespace) -> None:
    """Compute every lesson, and each page's first view, before the visitors arrive.

    Other tabs, and the pages that lessons link to, are computed on first use. Timings run last and one
    at a time. If a job fails, the rest are still cached and the exit status is 1.
    """
    # Imported here, because lessons draw charts, and recording must work without Plotly.
    from dashlab.features.lessons.content import warming
    from dashlab.features.lessons.content.common import LOOK_FOR_GPU
    from dashlab.features.lessons.content.topics import LESSONS

    start, address = time.monotonic(), arguments.scheduler or os.environ.get(SCHEDULER_VARIABLE)
    loader.ready_for(WAITS_FROM)  # a worker in the sandbox can use the compiled allocators, but cannot keep them
    runner = Runner(cluster_at(address) if address else fastest_launcher())
    cuda = runner.submit(LOOK_FOR_GPU).result().cuda_available
    left_out = [lesson for lesson in LESSONS if lesson.needs and not find_spec(lesson.needs)]
    lessons = [lesson for lesson in LESSONS if lesson not in left_out]
    parts = {"pages": warming.page_jobs()} | {lesson.slug: warming.lesson_jobs(lesson, cuda) for lesson in lessons}
    specs = warming.distinct(spec for part in parts.values() for spec in part)

    try:
        jobs = warming.compute(runner, specs, not arguments.no_cache, _Progress(len(specs)).show)
    finally:
        show_progress("")
    failures = [
        f"{', '.join(name for name, part in parts.items() if job.spec in part)}: {job.error}"
        for job, _ in jobs
        if job.path is None
    ]
    if failures:
        raise WorkerError(f"{len(failures)} of {len(jobs)} jobs failed, and the rest are cached. {failures[0]}")
    if not all(job.result_path().is_relative_to(cache_root()) for job, _ in jobs):
        raise InputError(f"Cannot keep results in {cache_root()}: it is read-only or full. Set DASHLAB_CACHE_DIR.")
    cached, seconds = sum(was_cached for _, was_cached in jobs), time.monotonic() - start
    result = {
        "lessons": [lesson.slug for lesson in lessons],
        "computed": len(jobs) - cached,
        "already_cached": cached,
        "seconds": round(seconds, 1),
        "cache_dir": str(cache_root()),
    }
    lines = [
        f"{len(lessons)} lessons and the pages' first views are ready, in {cache_root()}.",
        f"{len(jobs) - cached} jobs were computed in {seconds:.0f} s, and {cached} were already cached.",
        *(f"The lesson “{each.title}” is left out, because {each.needs} is not installed." for each in left_out),
    ]
    print_result(result, lines, arguments.json)


def _add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="the Dask cluster that the server will use")


COMMANDS = [flags.Command(warm, [_add_scheduler, flags.add_common])]
