"""The reader's guess, and what is kept from them until they have made it."""

import io

import streamlit as st

from dashlab.features.lessons.content.lesson import Conclusion, Lesson
from dashlab.features.lessons.ui.controls import lesson_in_address
from dashlab.formats.run_writer import write_run
from dashlab.records.run import Run
from dashlab.ui.links.address import link_to

_NO_GUESS = "Just show me"
_COLOURS = {"True": "green", "False": "red", "It depends": "orange", "Undecided": "gray"}
_MARKS = {True: ":green-badge[claim holds]", False: ":red-badge[claim fails]", None: ":gray-badge[note]"}


def ask_for_guess(lesson: Lesson) -> str | None:
    st.markdown("Your guess:", width="content")
    return st.segmented_control(
        "Your guess",
        ["True", "False", "It depends", _NO_GUESS],
        key=f"guess:{lesson.slug}",
        persist_state="session",
        label_visibility="collapsed",
    )


def show_verdict(result: Conclusion, guess: str) -> None:
    held, tests = sum(result.tests), len(result.tests)
    if not tests:
        reason = "Nothing has tested the claim yet."
    elif 0 < held < tests:
        reason = f"The claim holds in {held} of {tests} cases."
    else:
        where = {1: "", 2: " in both cases"}.get(tests, f" in all {tests} cases")
        reason = f"The claim {'holds' if held else 'fails'}{where}."
    reply = (
        ""
        if guess == _NO_GUESS or not tests
        else "You were right."
        if guess == result.verdict
        else "Not as you guessed."
    )
    st.markdown(f":{_COLOURS[result.verdict]}-background[**{result.verdict}.** {reason}] {reply}")


def show_details(lesson: Lesson, result: Conclusion, revealed: bool) -> None:
    with st.container(key="lesson_evidence"):
        if revealed:
            evidence = "  \n".join(f"{_MARKS[case.holds]} {case.text}" for case in result.cases)
            st.markdown(f"{evidence}\n\n**Why.** {lesson.why}")
        else:
            st.caption("Make a guess to see the verdict, the evidence and the reason.")
    st.code(result.code)
    with st.container(horizontal=True, vertical_alignment="center", key="lesson_link"):
        # Streamlit also puts a link's parameters on this page's history entry, which is where Back returns to.
        link_to(*result.link._replace(state={**lesson_in_address(lesson), **(result.link.state or {})}))
        if run := result.run:
            about = "Open it from the sidebar, and every page shows these requests."
            st.download_button(
                "Save this run",
                lambda: _saved(run),
                f"{lesson.slug}.dashlab",
                help=about,
                on_click="ignore",
                type="tertiary",
            )


def _saved(run: Run) -> bytes:
    file = io.BytesIO()
    write_run(run, file)
    return file.getvalue()
