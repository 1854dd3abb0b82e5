"""Who made a block: the user's line, the library's, what it holds and how long it lives."""

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.captions import allocation_facts, allocation_title
from dashlab.analysis.owners import format_frame, library_line, source_line, users_first
from dashlab.ui.text import escape


def block_details(analysed: AnalysedRun, row: int) -> None:
    stack = users_first(analysed.trace.stack[row])
    with st.container(gap="xsmall", key="block_details"):
        st.markdown(f"**{allocation_title(analysed.trace, row)}**")
        if stack:
            own = stack[0]
            st.code(f"# {format_frame(own)}, in {own.function}\n{own.code}".strip(), wrap_lines=True)
            whole = analysed.trace.stack[row]
            if (inner := library_line(whole)) and inner != source_line(whole):
                place, _, code = inner.partition("  ")
                st.code(f"# {place}, in the library\n{code}", wrap_lines=True)
        else:
            st.caption("No Python line was recorded for it.")
        facts = allocation_facts(analysed.run, row)
        st.markdown("  \n".join(f":small[:gray[{label}]] {escape(text)}" for label, text in facts.items()))
        if len(stack) > 1:
            with st.popover("Whole stack", size="small"):
                lines = [f"{frame.file}:{frame.line} in {frame.function}\n    {frame.code}".rstrip() for frame in stack]
                st.code("\n".join(lines), language=None)
