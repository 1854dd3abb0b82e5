"""What supports a lesson's verdict: the cases, the reason, and where to look further."""

import io

import streamlit as st

from dashlab.features.lessons.content.lesson import Conclusion, Evidence, Lesson
from dashlab.features.lessons.ui.address import lesson_in_address
from dashlab.features.lessons.ui.text import with_units_joined
from dashlab.formats.run_writer import write_run
from dashlab.records.run import Run
from dashlab.ui.links.address import link_to

_MARKS = {True: ":green-badge[claim holds]", False: ":red-badge[claim fails]", None: ":gray-badge[note]"}
_MOST_MOVES = 6  # more would push the reason off a projector's screen


class EvidencePanel:
    """Drawn before the experiment is waited for, so that the last cases and the reason stay while it runs."""

    def __init__(self, lesson: Lesson) -> None:
        self._lesson, self._key = lesson, f"lesson_cases:{lesson.slug}"
        with st.container(key="lesson_evidence", gap="xsmall"):
            self._place = st.empty()
            st.markdown(f"**Why.** {with_units_joined(lesson.why)}")
        self._draw_cases()

    def update(self, result: Conclusion | None) -> None:
        if result:
            st.session_state[self._key] = result.cases
        self._draw_cases(note="" if result else "These cases are from the last experiment that finished.")

    def _draw_cases(self, note: str = "") -> None:
        cases: list[Evidence] = st.session_state.get(self._key, [])
        lines = [f"{_MARKS[case.holds]} {with_units_joined(case.text)}" for case in cases]
        if not lines:
            self._place.empty()
            return
        earlier = lines[:-_MOST_MOVES] if self._lesson.by_hand else []
        with self._place.container(gap="xsmall"):
            if earlier:
                st.expander("Earlier moves").markdown("  \n".join(earlier))
            st.markdown("  \n".join(lines[len(earlier) :]))
            if note:
                st.caption(note)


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
