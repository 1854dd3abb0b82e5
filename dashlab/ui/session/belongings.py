"""A visitor's files, and how they had set the controls. A new tab or a reload inherits them from the same browser."""

import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.browser import browser_token
from dashlab.ui.session.uploads import remove_uploads_except
from dashlab.ui.session.visitors import visitor
from dashlab.workloads import BUILT_IN

Purpose = Literal["model", "script", "recording", "data", "log"]  # a recording is of a script's real run
_KEY = "belongings"


class OwnFile(NamedTuple):
    path: str
    name: str

    @property
    def is_there(self) -> bool:
        return self.path in BUILT_IN or Path(self.path).exists()


class OwnView(NamedTuple):
    """What a tab showed, where a link cannot say it."""

    files: dict[Purpose, OwnFile]
    values: dict[str, object]  # of the controls, by key


@dataclass(eq=False)
class Belongings:
    browser: str
    files: dict[Purpose, OwnFile] = field(default_factory=dict)  # the latest for each purpose
    opened: dict[Purpose, OwnFile] = field(default_factory=dict)  # the latest that could be used
    uploaded: dict[Purpose, OwnFile] = field(default_factory=dict)  # the latest upload that could be used
    values: dict[str, object] = field(default_factory=dict)  # of the controls, by key
    views: dict[str, OwnView] = field(default_factory=dict)  # by their names in the address, oldest first
    pinned: AnalysedRun | None = None  # its file may be gone, replaced by the one that it is compared with
    used_at: float = field(default_factory=time.monotonic)
    has_left: bool = False

    def paths(self) -> set[str]:
        return {file.path for file in (*self.files.values(), *self.opened.values(), *self.uploaded.values())}


_everyones: list[Belongings] = []
_lock = threading.Lock()


def belongings() -> Belongings:
    if _KEY not in st.session_state:
        st.session_state[_KEY] = made = _inherited(browser_token())
        with _lock:
            _everyones.append(made)
        visitor().when_gone.append(lambda: _leave(made))
    found: Belongings = st.session_state[_KEY]
    found.used_at = time.monotonic()
    return found


def _of_browser(browser: str) -> list[Belongings]:
    """The most recently used first."""
    with _lock:
        return sorted((each for each in _everyones if each.browser == browser), key=lambda each: -each.used_at)


def remove_unused_uploads() -> None:
    remove_uploads_except(_paths_in_use)


def _paths_in_use() -> set[str]:
    with _lock:
        return {path for each in _everyones for path in each.paths()}


def _inherited(browser: str) -> Belongings:
    made = Belongings(browser)
    for earlier in reversed(_of_browser(browser)):
        made.views |= earlier.views
        made.values |= earlier.values
        made.pinned = earlier.pinned
        made.files, made.opened, made.uploaded = dict(earlier.files), dict(earlier.opened), dict(earlier.uploaded)
    return made


def _leave(leaving: Belongings) -> None:
    """A private server keeps each browser's latest until it stops, since a laptop may only have been asleep."""
    leaving.has_left = True
    for each in _of_browser(leaving.browser)[0 if is_shared() else 1 :]:
        if each.has_left:
            with _lock:
                _everyones.remove(each)
    remove_unused_uploads()
