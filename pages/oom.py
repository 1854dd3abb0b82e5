"""What does this out-of-memory message mean?"""

import re

import streamlit as st

from dashlab.features.diagnosis.analysis.oom import device_name, diagnose, where_sentence
from dashlab.features.diagnosis.charts.card import card_picture, has_picture
from dashlab.features.diagnosis.formats import read_oom
from dashlab.records.errors import InputError
from dashlab.ui.charts import show_chart
from dashlab.ui.session.lasting import OF_A_FILE, lasting
from dashlab.ui.text import escape

EXAMPLE = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB. GPU 0 has a total capacity of 23.64 GiB "
    "of which 1.12 GiB is free. Including non-PyTorch memory, this process has 22.51 GiB memory in use. Of the "
    "allocated memory 15.30 GiB is allocated by PyTorch, and 6.74 GiB is reserved by PyTorch but unallocated."
)

headline = st.container(key="diagnosis")
box, buttons = st.columns([7, 3], vertical_alignment="bottom")
pasted = box.text_area(
    "Paste the error, the log around it, or the output of `torch.cuda.memory_summary()`",
    placeholder=EXAMPLE,
    height=100,
    **lasting(f"{OF_A_FILE}oom_text"),
)
already_on = buttons.checkbox("Expandable segments were on", **lasting(f"{OF_A_FILE}already_on"))
buttons.button("Explain it", type="primary")

try:
    message = read_oom(pasted.strip() or EXAMPLE)
except InputError as error:
    st.error(escape(str(error)))
    st.stop()
if already_on:
    message = message.with_expandable_segments()
diagnosis = diagnose(message)

verdict, *details = re.split(r"(?<=\.) ", diagnosis.text, maxsplit=1)
headline.markdown("\n\n".join([f"#### {escape(verdict)}", *map(escape, details)]), anchors=False)
with headline.container(horizontal=True, gap="xsmall"):
    st.badge(escape(diagnosis.name), color="orange")
    st.badge("Figures from your message" if pasted.strip() else "An example, with made-up figures", color="gray")
    if name := device_name(message):
        st.badge(escape(name), color="gray")
if message.others or message.summaries > 1:
    headline.caption(escape(where_sentence(message)))
if has_picture(message):
    show_chart(card_picture(message), "card", "The device's memory, as the message describes it")
st.markdown("**Next**\n" + "".join(f"\n1. {escape(step)}" for step in diagnosis.next_steps))
