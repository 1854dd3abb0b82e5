"""The visitor's log of lengths. There is one, which the sidebar and the padding page both use and can both replace."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import streamlit as st

from dashlab.formats.logs.files import FORMATS
from dashlab.formats.logs.lengths import LogFile
from dashlab.jobs.folder import stamp
from dashlab.records.lengths import LengthLog
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.belongings import OwnFile
from dashlab.ui.session.own_files import content_key, forget, name_box, own_file, show_refusal, uploader

_OPENED = "log_opened"


class OpenLog(NamedTuple):
    file: LogFile
    key: str  # for widgets that choose among its columns
    read: Callable[[tuple[str, ...]], LengthLog]  # which keeps its last results


def log_uploader(place: str, label: str) -> None:
    help_text = f"{FORMATS}, with a row for each request. For images, a column for each side."
    uploader("log", f"log_upload_{place}", label, open_log, help=help_text)


def log_path_input(place: str) -> None:
    if not is_shared():
        name_box("log", f"log_path:{place}", "Or the path of a log", open_log)


def has_log() -> bool:
    return own_file("log") is not None


def forget_log() -> None:
    forget("log")
    st.session_state.pop(_OPENED, None)


def current_log() -> OpenLog | None:
    """It is read again when its file changes. If another has just been refused, this says why."""
    show_refusal("log")
    return open_log(file) if (file := own_file("log")) else None


def open_log(own: OwnFile) -> OpenLog:
    version = own.path, stamp(own.path)
    if st.session_state.get(_OPENED, [None])[0] != version:
        with st.spinner("Reading the log"):
            file = LogFile(Path(own.path))
        st.session_state[_OPENED] = version, OpenLog(file, content_key(own.path), lru_cache(3)(_with_spinner(file)))
    opened: OpenLog = st.session_state[_OPENED][1]
    return opened


def _with_spinner(file: LogFile) -> Callable[[tuple[str, ...]], LengthLog]:
    def read(columns: tuple[str, ...]) -> LengthLog:
        with st.spinner("Reading the log"):
            return file.read(columns)

    return read
