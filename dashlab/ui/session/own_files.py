"""The visitor's model, script, data file and log. A file that is refused never replaces one that opened."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from dashlab.jobs.folder import Stamp, stamp
from dashlab.jobs.validation import resolve_path
from dashlab.records.errors import InputError
from dashlab.ui.session.belongings import OwnFile, Purpose, belongings, remove_unused_uploads
from dashlab.ui.session.errors import show_error
from dashlab.ui.session.lasting import OF_A_FILE
from dashlab.ui.session.uploads import Content, drop_from_memory, is_upload, on_disk
from dashlab.ui.text import escape, for_page

Accept = Callable[[OwnFile], object]  # raises InputError to refuse a file


def own_file(purpose: Purpose) -> OwnFile | None:
    return belongings().files.get(purpose)


def take_content(purpose: Purpose, name: str, content: Content, accept: Accept) -> None:
    beside = [file.path for held_for, file in belongings().files.items() if held_for != purpose]
    with _refusing(purpose), on_disk(name, content, beside) as path:
        take(purpose, OwnFile(path, name), accept)


def take_file(purpose: Purpose, file: OwnFile, accept: Accept) -> None:
    """One that is on disk already."""
    with _refusing(purpose):
        take(purpose, file, accept)


def take_named(purpose: Purpose, name: str, accept: Accept, find: Callable[[str], OwnFile]) -> None:
    with _refusing(purpose):
        take(purpose, find(name), accept)


def take(purpose: Purpose, file: OwnFile, accept: Accept, typed_in: str = "") -> None:
    """Called back by a control, so that the sidebar, which is drawn first, already shows the file."""
    accept(file)
    belongings().files[purpose] = file
    _empty_other_box(purpose, typed_in)


def _empty_other_box(purpose: Purpose, typed_in: str = "") -> None:
    """The box that named the file before would otherwise ignore the same text typed again."""
    if (before := st.session_state.get(f"typed_in:{purpose}")) and before != typed_in:
        st.session_state[before] = ""
    st.session_state[f"typed_in:{purpose}"] = typed_in


@contextmanager
def _refusing(purpose: Purpose) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        kept = f" You still have {escape(file.name)}." if (file := own_file(purpose)) else ""
        st.session_state[f"refusal:{purpose}"] = for_page(error) + kept
    remove_unused_uploads()


def show_refusal(purpose: Purpose) -> None:
    if refusal := st.session_state.pop(f"refusal:{purpose}", ""):
        show_error(refusal)


def forget(purpose: Purpose) -> None:
    own = belongings()
    for held in (own.files, own.opened, own.uploaded):
        held.pop(purpose, None)
    _empty_other_box(purpose)
    remove_unused_uploads()


def note_opened(purpose: Purpose, path: str) -> None:
    """Lets go of the file before it. An upload gives way only to another upload, so Back and Forward find it."""
    own = belongings()
    if (file := own.files.get(purpose)) and Path(path).is_relative_to(file.path) and own.opened.get(purpose) != file:
        own.opened[purpose] = file
        if is_upload(file.path):
            own.uploaded[purpose] = file
        remove_unused_uploads()


def offer_last_opened(purpose: Purpose) -> None:
    own = belongings()
    if (last := own.opened.get(purpose)) and last != own.files.get(purpose):
        label = f"Go back to {escape(last.name)}"
        st.button(label, f"back:{purpose}", on_click=take, args=[purpose, last, lambda file: None])


def uploader(
    purpose: Purpose, key: str, label: str, accept: Accept, help: str | None = None, several: bool = False
) -> None:
    """It empties itself. The file is kept here, as Streamlit forgets its own once the control is off the screen.

    With `several`, files that are given together become a folder.
    """
    count = st.session_state.get(f"count:{key}", 0)

    def arrive() -> None:
        # Until the page is drawn to its end, each click sends the upload again, which is by then marked as deleted.
        given = st.session_state[f"{key}:{count}"]
        if uploads := [each for each in (given if several else [given]) or () if isinstance(each, UploadedFile)]:
            with _refusing(purpose):
                take_content(purpose, *content_of(uploads), accept)
            st.session_state[f"count:{key}"] = count + 1

    with st.container(key=key):
        st.file_uploader(label, key=f"{key}:{count}", help=help, on_change=arrive, accept_multiple_files=several)


def content_of(uploads: list[UploadedFile]) -> tuple[str, Content]:
    """With its name. Several files are a folder."""
    files = {upload.name: upload.getvalue() for upload in uploads}
    for upload in uploads:
        drop_from_memory(upload)
    if len(files) < len(uploads):
        raise InputError("Two of these files have the same name. Put each one's rank in its name.")
    return (f"{len(files):,} files", files) if len(files) > 1 else files.popitem()


def file_at(text: str) -> OwnFile:
    return OwnFile(resolve_path(text), Path(text).name)


def name_box(
    purpose: Purpose, key: str, label: str, accept: Accept, find: Callable[[str], OwnFile] = file_at, **hints: Any
) -> None:
    """Takes the file that a typed text names."""

    def arrive() -> None:
        if text := st.session_state[key].strip().strip("\"'"):
            with _refusing(purpose):
                take(purpose, find(text), accept, typed_in=key)

    st.text_input(label, on_change=arrive, key=key, persist_state="session", **hints)


def content_key(path: str) -> str:
    """Begins the keys of a file's controls, so that they never apply to other contents under the same name."""
    return OF_A_FILE + _digest(path, stamp(path))


@lru_cache(256)
def _digest(path: str, version: Stamp | None) -> str:
    if not version or not Path(path).is_file():
        return "missing"
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:  # the job that reads it says why
        return "missing"
