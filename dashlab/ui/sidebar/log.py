"""The visitor's log of lengths. There is one, which the sidebar and the padding page both use and can both replace."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import streamlit as st

from dashlab.formats.logs.files import FORMATS
from dashlab.formats.logs.lengths import LogFile
from dashlab.jobs.folder import stamp
from dashlab.jobs.validation import resolve_path
from dashlab.records.errors import InputError
from dashlab.records.lengths import LengthLog
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.uploads import keep_upload

_SOURCE, _OPENED, _CHANGES = "log_source", "log_opened", "log_changes"


class OpenLog(NamedTuple):
    file: LogFile
    read: Callable[[tuple[str, ...]], LengthLog]  # which keeps its last results

    @property
    def key(self) -> str:
        """For widgets that choose among its columns."""
        return "|".join(self.file.layout.numeric)


def _use(source: object) -> None:
    st.session_state[_SOURCE] = source
    st.session_state[_CHANGES] = st.session_state.get(_CHANGES, 0) + 1  # which empties the widgets, by their keys


def _self_clearing_arguments(name: str) -> dict[str, object]:
    key = f"log:{name}:{st.session_state.get(_CHANGES, 0)}"
    return {"key": key, "on_change": lambda: _use(st.session_state[key])}


def log_uploader(place: str, label: str) -> None:
    help_text = f"{FORMATS}, with a row for each request. For images, a column for each side."
    st.file_uploader(label, help=help_text, **_self_clearing_arguments(f"upload:{place}"))  # type: ignore[call-overload]


def log_path_input(place: str) -> None:
    if not is_shared():
        st.text_input("Or the path of a log", **_self_clearing_arguments(f"path:{place}"))  # type: ignore[call-overload]


def has_log() -> bool:
    return bool(st.session_state.get(_SOURCE))


def forget_log() -> None:
    _use(None)
    st.session_state.pop(_OPENED, None)


def current_log() -> OpenLog | None:
    """It is read again when its file changes."""
    if not (source := st.session_state.get(_SOURCE)):
        return None
    path = Path(resolve_path(source.strip().strip("\"'"))) if isinstance(source, str) else keep_upload("log", source)
    version = path, stamp(path)
    if st.session_state.get(_OPENED, [None])[0] != version:
        try:
            with st.spinner("Reading the log"):
                file = LogFile(path)
            st.session_state[_OPENED] = version, OpenLog(file, lru_cache(3)(_with_spinner(file)))
        except InputError as error:
            st.session_state[_OPENED] = version, str(error)
    opened: OpenLog | str = st.session_state[_OPENED][1]
    if isinstance(opened, str):
        raise InputError(opened)
    return opened


def _with_spinner(file: LogFile) -> Callable[[tuple[str, ...]], LengthLog]:
    def read(columns: tuple[str, ...]) -> LengthLog:
        with st.spinner("Reading the log"):
            return file.read(columns)

    return read
