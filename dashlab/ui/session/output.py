"""What a script has printed, as a terminal would show it."""

import re

import streamlit as st

from dashlab.jobs.janitor import scratch_folder

_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_MOST_LINES = 400
_LINES_WITHOUT_SCROLLING = 14


def printed_lines(output: str) -> list[str]:
    """A progress bar leaves only its last state. The folders that dashlab made for the script are left out of paths."""
    own_folders = rf"{re.escape(str(scratch_folder()))}(/(tmp\w{{8}}|upload-\w{{32}}|example))*/"
    text = re.sub(own_folders, "", _TERMINAL_CODES.sub("", output))
    lines = [line.rstrip().rpartition("\r")[2] for line in text.strip().split("\n")]
    return lines if text.strip() else []


def show_output(output: str) -> None:
    if lines := printed_lines(output)[-_MOST_LINES:]:
        if len(lines) <= _LINES_WITHOUT_SCROLLING:
            st.code("\n".join(lines), language=None)
        else:
            with st.container(height=360, border=False, autoscroll=True):  # its end says why it ended
                st.code("\n".join(lines), language=None)
