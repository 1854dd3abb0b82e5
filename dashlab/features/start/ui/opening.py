"""Makes what was given the thing that the pages look at, and says which page shows it."""

import os
from pathlib import Path
from typing import NamedTuple

import streamlit as st

from dashlab.features.diagnosis.formats import read_oom, read_oom_file
from dashlab.features.diagnosis.ui.message import show_message_of_file, show_pasted
from dashlab.features.start.formats import InputKind, kind_of_file, name_for_text
from dashlab.jobs.hub import hub_name
from dashlab.jobs.validation import resolve_model, validate
from dashlab.records.errors import InputError
from dashlab.records.specs import Open
from dashlab.ui.session.access import is_shared
from dashlab.ui.session.belongings import OwnFile, belongings
from dashlab.ui.session.own_files import file_at, take
from dashlab.ui.session.uploads import Content, on_disk
from dashlab.ui.session.waiting import RUN_ON
from dashlab.ui.sidebar.log import open_log
from dashlab.ui.sidebar.own_model import accept_model, on_the_hub
from dashlab.ui.sidebar.script import OWN_SCRIPT, accept_script
from dashlab.ui.sidebar.source import DATA_FILE, accept_data
from dashlab.workloads import BUILT_IN

WHAT_IT_TAKES = "a snapshot, a script, a model, a log of lengths, an out-of-memory error or a model's name"


class Destination(NamedTuple):
    page: str
    query: tuple[tuple[str, str], ...] = ()


OVERVIEW, PLAN, MODELS = (Destination(f"pages/{name}.py") for name in ("overview", "plan", "models"))
_MESSAGE, _BUCKETS = Destination("pages/oom.py"), Destination("pages/padding.py", (("view", "Best buckets"),))


def open_text(text: str) -> Destination:
    if not (line := text.strip().strip("\"'")):
        raise InputError(f"Give {WHAT_IT_TAKES}.")
    is_one_line = "\n" not in line
    if line.lower() in BUILT_IN:
        st.session_state.source = line.lower()
        return OVERVIEW
    if is_one_line and not is_shared() and os.path.exists(os.path.expanduser(line)):  # noqa: PTH110, PTH111 (never raise)
        return open_file(file_at(line))
    if (name := name_for_text(text)) == "pasted.txt" and _is_error(text):
        show_pasted(text)
        return _MESSAGE
    if is_one_line and hub_name(line) and not line.replace(".", "").isdecimal():
        return open_file(on_the_hub(line), "config")
    if is_one_line and " " not in line and ("/" in line or Path(line).suffix[1:].isalpha()):
        raise InputError(
            "A shared server opens no paths. Attach the file." if is_shared() else f"There is no file {line[:200]}."
        )
    return open_content(name, text.encode(errors="replace"))


def _is_error(text: str) -> bool:
    try:
        read_oom(text)
    except InputError:
        if "Traceback (most recent call last)" in text or "Error:" in text:
            raise  # which says what dashlab looked for
        return False
    return True


def open_content(name: str, content: Content) -> Destination:
    with on_disk(name, content, [file.path for file in belongings().files.values()]) as path:
        return open_file(OwnFile(path, name))


def open_file(file: OwnFile, kind: InputKind | None = None) -> Destination:
    path = Path(file.path)
    if not path.is_dir():
        validate(Open(file.path, file.name))
    match kind or kind_of_file(path):
        case "recording":
            take("data", file, accept_data)
            st.session_state.source = DATA_FILE
            return OVERVIEW
        case "script":
            take("script", file, accept_script)
            st.session_state.source = OWN_SCRIPT
            return OVERVIEW
        case "model":
            take("model", file, accept_model)
            return MODELS
        case "config":
            take("model", OwnFile(resolve_model(file.path), file.name), accept_model)
            st.session_state[RUN_ON] = "predicted"  # it may be far too large to run
            return PLAN
        case "error":
            with path.open("rb") as opened:
                show_message_of_file(file.name, read_oom_file(opened, file.name))
            return _MESSAGE
        case "log":
            try:
                take("log", file, open_log)
            except InputError as error:
                raise InputError(
                    f"Cannot tell what this is. Give {WHAT_IT_TAKES}. As a log of lengths: {error}"
                ) from error
            return _BUCKETS
