"""Runs a job for one visitor: shows its progress, lets them cancel it, and drops it when they ask for another."""

import re
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, Generic, TypeVar

import streamlit as st

from dashlab.jobs.launch import fastest_launcher
from dashlab.jobs.runner import Job, Runner
from dashlab.records.errors import CancelledError, DashlabError, NeedsValuesError, TooLargeError
from dashlab.records.specs import Record, Replay, Spec
from dashlab.ui.access import is_shared
from dashlab.ui.text import escape

T = TypeVar("T")
RUN_ON = "run_on"  # the key of the sidebar's choice between a real run and a prediction
_OFFERS = {TooLargeError: ("Predict it instead", "predicted"), NeedsValuesError: ("Run it for real", "cpu")}
_QUIET_SECONDS = 0.3  # quicker jobs show no progress, which would only flicker


@cache
def runner() -> Runner:
    return Runner(fastest_launcher(), shared=is_shared())


class Slot(Generic[T]):
    """The job that a visitor currently wants for one purpose, and its result once read."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a script run can overlap with the one that replaces it
        self._job: Job | None = None
        self._held = False
        self._use_cache = True
        self.result: tuple[Job, T] | None = None

    def want(self, spec: Spec) -> Job:
        with self._lock:
            if self._job is None or self._job.spec != spec or self._job.outdated:
                try:
                    job = runner().submit(spec, self._use_cache)
                finally:
                    self.drop()  # only now, so that work which both jobs need goes on
                self._job, self._held, self._use_cache = job, True, True
            if not self._held:
                raise CancelledError("Cancelled.")
            return self._job

    def cancel(self) -> None:
        with self._lock:
            if self._job and self._held:
                runner().release(self._job)
            self._held = False

    def drop(self) -> None:
        with self._lock:
            self.cancel()
            self._job = None

    def run_again(self) -> None:
        self.drop()
        self._use_cache = False


def slot(name: str) -> Slot[Any]:
    found: Slot[Any] = st.session_state.setdefault(f"slot:{name}", Slot())
    return found


def wait_for(name: str, spec: Spec, read: Callable[[Job], T]) -> T | None:
    """The job's result, or None once the reason that there is none has been shown. Takes one place on the page."""
    own, place = slot(name), st.empty()
    try:
        job = own.want(spec)
        if not job.finished.wait(_QUIET_SECONDS):
            with place.container(horizontal=True, vertical_alignment="center"):
                bar = st.progress(0.0)
                st.button("Cancel", key=f"cancel:{name}", on_click=own.cancel)
            while not job.finished.wait(0.25):
                bar.progress(min(1.0, max(0.0, job.progress.fraction)), escape(job.progress.text))
            place.empty()
        if own.result is None or own.result[0] is not job:
            own.result = job, read(job)
        result: T = own.result[1]
        return result
    except DashlabError as error:
        with place.container(horizontal=True, vertical_alignment="center"):
            (st.info if isinstance(error, CancelledError) else st.error)(for_page(str(error)))
            label, run_on = _OFFERS.get(type(error), ("", ""))
            if label and isinstance(spec, Record | Replay):
                st.button(label, f"offer:{name}", on_click=st.session_state.update, args=[{RUN_ON: run_on}])
            else:
                st.button("Run again", key=f"again:{name}", on_click=own.run_again)
        return None


def for_page(message: str) -> str:
    """Messages name the command line's flags in brackets, and a page has controls instead."""
    return escape(re.sub(r" \((?:without )?--[^()]*\)", "", message))
