"""Explains an out-of-memory message that was pasted, or read from a file."""

import streamlit as st

from dashlab.features.diagnosis.analysis.oom import device_name, diagnose, where_sentence
from dashlab.features.diagnosis.charts.card import card_picture, has_picture
from dashlab.features.diagnosis.formats import read_oom
from dashlab.features.diagnosis.records.oom import OomMessage
from dashlab.records.errors import InputError
from dashlab.ui.charts import show_chart
from dashlab.ui.session.lasting import OF_A_FILE, lasting, lasting_key
from dashlab.ui.text import escape, for_page, headline_markdown

EXAMPLE = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB. GPU 0 has a total capacity of 23.64 GiB "
    "of which 1.12 GiB is free. Including non-PyTorch memory, this process has 22.51 GiB memory in use. Of the "
    "allocated memory 15.30 GiB is allocated by PyTorch, and 6.74 GiB is reserved by PyTorch but unallocated."
)
_TEXT, _OF_FILE, _ALREADY_ON = (f"{OF_A_FILE}{name}" for name in ("oom_text", "oom_file", "already_on"))


def show_pasted(text: str) -> None:
    st.session_state.update({_TEXT: text, lasting_key(_OF_FILE): None, _ALREADY_ON: False})


def show_message_of_file(name: str, message: OomMessage) -> None:
    """A job's log can be too long for the box."""
    st.session_state.update({_TEXT: "", lasting_key(_OF_FILE): (name, message), _ALREADY_ON: False})


def message_view() -> None:
    headline = st.container(key="diagnosis")
    box, buttons = st.columns([7, 3], vertical_alignment="bottom")
    label = "Paste the error, the log around it, or a memory summary"
    about = "A memory summary is what `torch.cuda.memory_summary()` prints."
    pasted = box.text_area(label, placeholder=EXAMPLE, height=100, help=about, **lasting(_TEXT)).strip()
    already_on = buttons.checkbox("Expandable segments were on", **lasting(_ALREADY_ON))
    buttons.button("Explain it", type="primary")
    try:
        origin, message = _message(pasted)
    except InputError as error:
        st.error(for_page(error))
        return
    if already_on:
        message = message.with_expandable_segments()
    diagnosis = diagnose(message)

    headline.markdown(headline_markdown(diagnosis.text), anchors=False)
    with headline.container(horizontal=True, gap="xsmall"):
        st.badge(escape(diagnosis.name.replace("_", " ").capitalize()), color="orange")
        st.badge(escape(origin), color="gray")
        if name := device_name(message):
            st.badge(escape(name), color="gray")
    if message.others or message.summaries > 1:
        headline.caption(escape(where_sentence(message)))
    if has_picture(message):
        show_chart(card_picture(message), "card", "The device's memory, as the message describes it")
    st.markdown("**Next**\n" + "".join(f"\n1. {escape(step)}" for step in diagnosis.next_steps))
    st.page_link(
        "pages/overview.py",
        label="Find the line behind it: give your script or a snapshot",
        icon=":material/arrow_forward:",
    )


def _message(pasted: str) -> tuple[str, OomMessage]:
    """With where its figures come from."""
    if pasted:
        return "Figures from your message", read_oom(pasted)
    if of_file := st.session_state.get(_OF_FILE):
        return f"Figures from {of_file[0][:60]}", of_file[1]
    return "An example, with made-up figures", read_oom(EXAMPLE)
