"""Runs a job for one visitor: shows its progress, lets them cancel it, and drops it when they ask for another."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, Generic, TypeVar

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from dashlab.jobs.cluster.host import SCHEDULER_VARIABLE, cluster_at
from dashlab.jobs.launch import fastest_launcher
from dashlab.jobs.runner import Job, Runner
from dashlab.records import limits
from dashlab.records.errors import CancelledError, DashlabError, NeedsValuesError, TooLargeError
from dashlab.records.specs import FollowUp, Record, Replay, RunScript, source_of
from dashlab.records.tasks import Result, Task
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.errors import show_error
from dashlab.ui.session.loaded import Loaded, loaded, unload_beyond
from dashlab.ui.session.output import printed_lines, show_output
from dashlab.ui.session.visitors import visitor
from dashlab.ui.text import escape, for_page

T = TypeVar("T")
RUN_SLOT = "run"
RUN_ON = "run_on"  # the key of the sidebar's choice between a real run and a prediction
UNCHECKED = "unchecked"  # the key of the prediction that the page shows from formulas alone, if it does
_OFFERS: dict[type[DashlabError], tuple[str, str]] = {
    TooLargeError: ("Predict it instead", "predicted"),
    NeedsValuesError: ("Run it for real", "cpu"),
}
_QUIET_SECONDS = 0.3  # quicker jobs show no progress, which would only flicker
PROGRESS_SECONDS = 0.5  # each update costs the browser time, often on the cores that the job runs on
_LINES_WHILE_RUNNING = 5
_DISTURBED = "Another job ran beside this timing, so its times may be too long."


@cache
def runner() -> Runner:
    address = os.environ.get(SCHEDULER_VARIABLE)
    return Runner(cluster_at(address) if address else fastest_launcher(), shared=is_shared())


class Slot(Generic[T]):
    """The job that a visitor currently wants for one purpose, and its result once read."""

    def __init__(self, visitor_name: str) -> None:
        self._visitor_name = visitor_name
        self._lock = threading.RLock()  # a script run can overlap with the one that replaces it
        self._job: Job[Any] | None = None
        self._held = False
        self._use_cache = True
        self._last: tuple[Job[Any], Loaded[T]] | None = None

    @property
    def result(self) -> tuple[Job[Any], T] | None:
        """The last one read, which may be an earlier job's."""
        try:
            return (last[0], last[1].value()) if (last := self._last) else None
        except DashlabError:  # it has gone from both memory and the cache
            return None

    @property
    def job(self) -> Job[Any] | None:
        """The one that is wanted, unless it has been cancelled."""
        with self._lock:
            return self._job if self._held else None

    @property
    def last_spec(self) -> Task[Any] | None:
        """That of `result`."""
        return last[0].spec if (last := self._last) else None

    def read(self, job: Job[Any], read: Callable[[Job[Any]], T]) -> T:
        last = self._last
        found = last[1] if last and last[0] is job else loaded(job, read)
        is_new, value = not found.in_memory, found.value()
        self._last = job, found
        if is_new and is_shared():
            unload_beyond(limits.LOADED_RESULT_BYTES.value)
        return value

    def want(self, spec: Task[Any], gives_way: bool = False) -> Job[Any]:
        with self._lock:
            if self._job is None or self._job.spec != spec or self._job.outdated or self._is_lost(self._job):
                try:
                    job = runner().submit(spec, self._use_cache, self._visitor_name, gives_way)
                finally:
                    self.drop()  # only now, so that work which both jobs need goes on
                self._job, self._held, self._use_cache = job, True, True
            if not self._held:
                raise CancelledError("Cancelled.")
            return self._job

    def _is_lost(self, job: Job[Any]) -> bool:
        in_memory = self._last and self._last[0] is job and self._last[1].in_memory
        return not in_memory and job.result_is_lost

    def cancel(self) -> None:
        with self._lock:
            if self._job and self._held:
                runner().release(self._job)
            self._held = False

    def drop(self) -> None:
        with self._lock:
            self.cancel()
            self._job = None

    def drop_unfinished(self) -> None:
        with self._lock:
            if self._job and not self._job.finished.is_set():
                self.drop()

    def run_again(self) -> None:
        self.drop()
        self._use_cache = False


def slot(name: str) -> Slot[Any]:
    if (key := f"slot:{name}") not in st.session_state:
        st.session_state[key] = Slot(visitor().name)
        visitor().when_away.append(st.session_state[key].drop_unfinished)
    found: Slot[Any] = st.session_state[key]
    return found


def drop_unfinished_jobs(but: Slot[Any] | None = None) -> None:
    """A job goes on when its page is left, where it has no Cancel button but still takes a worker."""
    for other in st.session_state.values():
        if isinstance(other, Slot) and other is not but:
            other.drop_unfinished()


def drop_follow_ups(of_other_than: Task[Any]) -> None:
    """Those of the run before would take a worker, and a core, from the one that is now wanted."""
    for other in st.session_state.values():
        job = other.job if isinstance(other, Slot) else None
        if job and isinstance(job.spec, FollowUp) and job.spec.of != of_other_than:
            other.drop_unfinished()


def _cancel(own: Slot[Any]) -> None:
    own.cancel()
    drop_unfinished_jobs(but=own)


def wait_for(name: str, spec: Task[Result]) -> Result | None:
    """The job's result, or None once the reason that there is none has been shown. Takes one place on the page.

    Visitors share the result, so it must not be changed.
    """
    return wait_and_read(name, spec, Job.result)


def wait_and_read(name: str, spec: Task[Result], read: Callable[[Job[Result]], T], note: str = "") -> T | None:
    """As `wait_for`, where visitors share something that is made from the result. See `loaded` on `read`.

    `note` stands under the progress bar.
    """
    own, place = slot(name), st.empty()
    if isinstance(spec, FollowUp) and spec.of == st.session_state.get(UNCHECKED):
        own.drop_unfinished()
        place.caption("Advice appears here once the prediction has been checked.")
        return None
    try:
        job = own.want(spec)
        show_progress(name, job, place, note)
        result: T = own.read(job, read)
        if job.disturbed:
            with place.container(horizontal=True, vertical_alignment="center"):
                st.warning(_DISTURBED)
                st.button("Time it again", key=f"again:{name}", on_click=own.run_again)
        return result
    except DashlabError as error:
        whole = place.container()
        with whole.container(horizontal=True, vertical_alignment="center"):
            (st.info if isinstance(error, CancelledError) else show_error)(for_page(error))
            label, run_on = _OFFERS.get(type(error), ("", ""))
            if label and isinstance(spec, Record | Replay) and isinstance(source_of(spec), Record):
                st.button(label, f"offer:{name}", on_click=st.session_state.update, args=[{RUN_ON: run_on}])
            else:
                st.button("Run again", key=f"again:{name}", on_click=own.run_again)
        if (failed := own.job) and failed.spec == spec and _shows_output(failed):
            with whole:
                show_output(failed.output)
        return None


def show_progress(name: str, job: Job[Any], place: DeltaGenerator, note: str = "") -> None:
    """Until the job in that slot has finished."""
    job.gives_way = False
    if job.finished.wait(_QUIET_SECONDS):
        return
    with place.container():
        bar = progress_row(name, job)
        if note:
            st.caption(escape(note))
        output_place, output = st.empty() if _shows_output(job) else None, ""
    while not job.finished.wait(PROGRESS_SECONDS):
        if job.progress.so_far:
            st.rerun()  # for `wait_for_part` to show it
        bar.progress(_fraction(job), escape(job.progress.text))
        if output_place and job.output != output:
            output = job.output
            output_place.code("\n".join(printed_lines(output)[-_LINES_WHILE_RUNNING:]), language=None)
    place.empty()


def progress_row(name: str, job: Job[Any]) -> DeltaGenerator:
    """Draws a bar and Cancel, and returns the bar."""
    with st.container(horizontal=True, vertical_alignment="center"):
        bar = st.progress(_fraction(job), escape(job.progress.text))
        st.button("Cancel", key=f"cancel:{name}", on_click=_cancel, args=[slot(name)])
    return bar


def _fraction(job: Job[Any]) -> float:
    return min(1.0, max(0.0, job.progress.fraction))


def _shows_output(job: Job[Any]) -> bool:
    """Other jobs that build on a script have its output too, but a page shows it once."""
    return isinstance(job.spec, RunScript) or (isinstance(job.spec, Replay) and isinstance(job.spec.of, RunScript))
