"""What supports a lesson's verdict: the cases, the reason, and where to look further."""

import io

import streamlit as st

from dashlab.features.lessons.content.lesson import Conclusion, Lesson
from dashlab.features.lessons.ui.address import lesson_in_address
from dashlab.features.lessons.ui.text import with_units_joined
from dashlab.formats.run_writer import write_run
from dashlab.records.run import Run
from dashlab.ui.links.address import link_to

_MARKS = {True: ":green-badge[claim holds]", False: ":red-badge[claim fails]", None: ":gray-badge[note]"}
_MOST_MOVES = 6  # more would push the reason off a projector's screen


def show_evidence(lesson: Lesson, result: Conclusion | None) -> None:
    """The reason stays while there is no result, as it never depends on one."""
    with st.container(key="lesson_evidence", gap="xsmall"):
        cases_place = st.empty()
        st.markdown(f"**Why.** {with_units_joined(lesson.why)}")
    if result and result.cases:
        lines = [f"{_MARKS[case.holds]} {with_units_joined(case.text)}" for case in result.cases]
        with cases_place.container(gap="xsmall"):
            earlier = lines[:-_MOST_MOVES] if lesson.by_hand else []
            if earlier:
                st.expander("Earlier moves").markdown("  \n".join(earlier))
            st.markdown("  \n".join(lines[len(earlier) :]))


def show_further_links(lesson: Lesson, result: Conclusion) -> None:
    with st.container(horizontal=True, vertical_alignment="center", key="lesson_link"):
        # Streamlit also puts a link's parameters on this page's history entry, which is where Back returns to.
        link_to(*result.link._replace(state={**lesson_in_address(lesson), **(result.link.state or {})}))
        if run := result.run:
            st.download_button(
                "Save this run",
                lambda: _saved(run),
                f"{lesson.slug}.dashlab",
                help="The other pages can open the file, and then show these requests.",
                on_click="ignore",
                type="tertiary",
            )


def _saved(run: Run) -> bytes:
    file = io.BytesIO()
    write_run(run, file)
    return file.getvalue()
