"""A predicted model's law, from which the server works out runs in its own process, with no job."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from dashlab.allocators.compiled.loading import WAITS_FROM, loader
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.whole.checks import check_law
from dashlab.jobs.job import Job
from dashlab.records.errors import DashlabError
from dashlab.records.law import FoundLaw
from dashlab.records.specs import FindLaw
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.behind import has_ended, run_behind
from dashlab.ui.session.waiting import slot, wait_and_read

LAW_SLOT = "law"  # for the model as the sidebar has it
_MOST_EVENTS, _MOST_EVENTS_SHARED = 1_000_000, 100_000
_turn = threading.Lock()


class KnownLaw(NamedTuple):
    outlines: Outlines | None
    why_none: str = ""


def law_at_hand(name: str, task: FindLaw) -> KnownLaw | None:
    """Never waits. None until the job in that slot has ended."""
    if (earlier := slot(name).job) and earlier.spec != task:
        slot(name).drop()
    if not has_ended(name, task):
        return None
    try:
        job = slot(name).want(task, gives_way=True)  # which starts it again if the model's file has changed
        return slot(name).read(job, _read_law) if job.finished.is_set() else None
    except DashlabError as error:
        return KnownLaw(None, str(error))


def find_law_behind(name: str, task: FindLaw) -> KnownLaw | None:
    """As `law_at_hand`, and has the law found if it is not."""
    if (known := law_at_hand(name, task)) is None:
        run_behind(name, task, gives_way=True)
        _warm_allocators()
    return known


def wait_for_law(name: str, task: FindLaw) -> KnownLaw | None:
    return wait_and_read(name, task, _read_law)


@cache
def _warm_allocators() -> None:
    """Has the compiled allocators loaded, or compiled, by the time that a law is."""
    threading.Thread(target=loader.ready_for, args=[WAITS_FROM], daemon=True).start()


def _read_law(job: Job[FoundLaw]) -> KnownLaw:
    _warm_allocators()
    found = job.result()
    if found.law is None:
        return KnownLaw(None, found.why_none)
    check_law(found.law)
    return KnownLaw(Outlines(found.law))


def most_events() -> int:
    """Of a run that the server holds in its own memory. A longer one is left to a worker."""
    return _MOST_EVENTS_SHARED if is_shared() else _MOST_EVENTS


@contextmanager
def working_out(outlines: Outlines) -> Iterator[None]:
    """Visitors take turns at this, so that they do not add up its memory."""
    with _turn:
        try:
            yield
        finally:
            outlines.forget_beyond(_MOST_EVENTS)
