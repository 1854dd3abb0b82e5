"""Chooses the moment of a run: scrub, play, step and jump.

Play has no timer on the server. The browser asks for a frame only after it has shown the one before, so at most one
frame is ever on its way. A slow server or browser then plays more slowly, and no click waits behind a queue.
"""

from pathlib import Path
from typing import NamedTuple

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.ui.session.behind import has_jobs_behind

_FRAME_MILLISECONDS = 250  # on the screen, before the next is asked for
_FRAMES_IN_A_RUN = 120
_MOMENT, _PLAYING, _JUMP, _CLOCK = "moment", "playing", "jump", "frame_clock"
_CLOCK_SCRIPT = Path(__file__).with_name("frame_clock.js").read_text(encoding="utf-8")
session = st.session_state


class _Playing(NamedTuple):
    moment: int
    before: int  # where the browser's slider stays until this frame arrives


class _Jump(NamedTuple):
    to: int
    left: tuple[int, ...]  # where the browser's slider may still be
    from_play: bool


def go_to(moment: int) -> None:
    playing = session.get(_PLAYING)
    left = playing or (session.get(_MOMENT, moment),)
    session.update({_MOMENT: moment, _PLAYING: None, _JUMP: _Jump(moment, left, from_play=bool(playing))})


def chosen_moment(analysed: AnalysedRun) -> int:
    """Draws the controls, if the run has more than one moment."""
    playing: _Playing | None = session[_PLAYING]
    if playing and session.get(_CLOCK, {}).get("shown") == playing.moment:
        _play_from(analysed, _next_frame(analysed, playing.moment), before=playing.moment)
    if analysed.has_history:
        _controls(analysed)
    return int(session[_MOMENT])


def frame_clock() -> None:
    """Goes after all that a frame draws, since the browser takes its arrival for the end of the frame."""
    if playing := session[_PLAYING]:
        clock = st.components.v2.component(_CLOCK, js=_CLOCK_SCRIPT)
        data = {"moment": playing.moment, "milliseconds": _FRAME_MILLISECONDS}
        clock(key=_CLOCK, data=data, on_shown_change=lambda: None)


def _play_from(analysed: AnalysedRun, moment: int, before: int) -> None:
    playing = _Playing(moment, before) if moment < analysed.trace.events else None
    session.update({_MOMENT: moment, _PLAYING: playing, _JUMP: None})


def _controls(analysed: AnalysedRun) -> None:
    events = analysed.trace.events

    def step(by: int) -> None:
        go_to(min(events, max(0, session[_MOMENT] + by)))

    def play() -> None:
        now = session[_MOMENT]
        _play_from(analysed, 0 if now >= analysed.peak_moment else now, before=now)

    def pause() -> None:
        session[_PLAYING] = None

    def dragged() -> None:
        # Every click sends the slider's place too, and the frame before this one is no drag.
        playing, jump = session[_PLAYING], session.get(_JUMP)
        if playing and session[_MOMENT] == playing.before:
            session[_MOMENT] = playing.moment
        elif jump and (jump.from_play or has_jobs_behind()) and session[_MOMENT] in (jump.to, *jump.left):
            session[_MOMENT] = jump.to  # the clock, or the wait for those jobs, has asked from the old place
        else:
            go_to(session[_MOMENT])

    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        # Two buttons and no toggle, so that a click that is repeated in impatience does not undo the first.
        if session[_PLAYING]:
            st.button("Pause", icon=":material/pause:", key="pause", on_click=pause, size="small")
        else:
            st.button("Play", icon=":material/play_arrow:", key="play", on_click=play, size="small")
        st.button("−1", key="back", help="The event before", on_click=step, args=[-1], size="small")
        st.button("+1", key="forward", help="The next event", on_click=step, args=[1], size="small")
        jumps = {
            "Peak": (analysed.peak_moment, "The moment with most bytes requested"),
            "Worst": (analysed.worst_moment, "The moment with most bytes stranded"),
        }
        if analysed.failed_moment is not None:
            jumps["Failure"] = (analysed.failed_moment, "The first failed request that the program did not catch")
        elif len(analysed.failure_moments):
            jumps["Failure"] = (int(analysed.failure_moments[0]), "The first failed request, which the program caught")
        for label, (moment, meaning) in jumps.items():
            st.button(label, key=f"jump:{label}", help=meaning, on_click=go_to, args=[moment], size="small")
        st.space("xsmall")
        st.slider(
            "Event",
            0,
            events,
            format=" " if len(analysed.trace.gaps) else None,  # only the kept events are counted here
            key=_MOMENT,
            on_change=dragged,
            label_visibility="collapsed",
            persist_state="session",
        )


def _next_frame(analysed: AnalysedRun, moment: int) -> int:
    """From one step's peak to the next, where there are enough steps; else a fixed stride of events."""
    events, peaks = analysed.trace.events, analysed.step_peaks
    if len(peaks) < 10:
        return min(events, moment + max(1, events // _FRAMES_IN_A_RUN))
    later = peaks[:: max(1, len(peaks) // _FRAMES_IN_A_RUN)]
    later = later[later > moment]
    return int(later[0]) if len(later) else events
