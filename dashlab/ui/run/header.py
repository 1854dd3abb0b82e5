"""The top of every page: the sentence, where the figures came from, and what can be done with the run."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import streamlit as st

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.caveats.assumptions import grouped_assumptions
from dashlab.analysis.findings import allocator_traits, allocator_words, formulas_sentence
from dashlab.analysis.opening.export import snapshot_bytes
from dashlab.formats.run_writer import write_run
from dashlab.records.plurals import count_of
from dashlab.records.specs import Open
from dashlab.tables.figures import headline_figures, match_text, source_caveats
from dashlab.tables.terms import TERMS
from dashlab.ui.changes import changed_settings, changes_badge
from dashlab.ui.session.current import (
    pin,
    pinned_run,
    shown_output,
    shown_source,
    shown_spec,
)
from dashlab.ui.session.output import printed_lines, show_output
from dashlab.ui.session.waiting import RUN_SLOT, slot
from dashlab.ui.sidebar.source import device_key
from dashlab.ui.text import escape, headline_markdown, not_said_in, stored_for_page

Download = Callable[[AnalysedRun, str], None]  # draws a button that saves the run under this name


def page_header(analysed: AnalysedRun, sentence: str, report_button: Download, lists_assumptions: bool = True) -> None:
    source = analysed.run.source
    st.markdown(headline_markdown(sentence), anchors=False)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        label = escape(source.name[:40])
        if (steps := analysed.trace.stream_steps) > 1:
            label += f", {steps:,} steps"
        st.badge(label, color="gray")
        changes_badge(changed_settings(shown_spec()))
        badges(analysed)
        if lists_assumptions:
            _assumptions(analysed)
        _output(analysed)
        st.space("stretch")
        _device_choice(analysed)
        _actions(analysed, report_button)
    with st.container(key="warnings"):
        for warning in analysed.summary.warnings:
            if source.error and warning.startswith(source.error):
                st.error(escape(warning))  # whole, as it quotes the user's own error
            elif new := not_said_in(sentence, warning):
                st.warning(stored_for_page(new))


def badges(analysed: AnalysedRun) -> None:
    run, source = analysed.run, analysed.run.source
    made_with = ", ".join(filter(None, [source.device, source.torch_version and f"torch {source.torch_version}"]))
    origin = " ".join(f"{part}." for part in (source.title, made_with) if part)
    notes = [origin, *filter(None, [formulas_sentence(run)]), *source_caveats(source)]
    predicted = source.requests == "predicted"
    colour: Literal["orange", "green"] = "orange" if predicted else "green"
    about = "\n\n".join(map(escape, notes))
    if _is_unchecked(analysed):  # in the same place, or the row could wrap and move the page when the check ends
        st.badge("Predicted, unchecked", color="yellow", help=about)
    else:
        st.badge(f"Requests {source.requests}", color=colour, help=about)
    if run.placement.origin == "recorded":
        settings = escape(run.placement.choice.alloc_conf or "default settings")
        st.badge("Placement recorded", color="green", help=f"The addresses are the real allocator's, with {settings}.")
    else:
        st.badge("Placement replayed", color="blue", help=f"Through a model of the {escape(allocator_words(run))}.")
    if run.placement_match is not None:
        st.badge(
            f"Replay check {match_text(run.placement_match)}",
            color="green" if run.placement_match == 1 else "orange",
            help="The share of allocations that replay, under the recorded settings, puts at their recorded address.",
        )


def _is_unchecked(analysed: AnalysedRun) -> bool:
    return analysed.run.law is not None and not analysed.run.traced_steps


def _assumptions(analysed: AnalysedRun) -> None:
    if assumptions := grouped_assumptions(analysed.run.assumptions):
        with st.popover(count_of(len(assumptions), "assumption"), type="tertiary", size="small", key="assumptions"):
            st.markdown("".join(f"\n- {stored_for_page(sentence)}" for sentence in assumptions))


def _output(analysed: AnalysedRun) -> None:
    if printed_lines(output := shown_output()):
        with st.popover("Output", type="tertiary", size="small", key="script_output"):
            if analysed.run.source.requests == "predicted":
                st.caption("What the script printed. Its losses, and other values from the GPU, are made up.")
            show_output(output)


def _device_choice(analysed: AnalysedRun) -> None:
    spec, source = shown_source(), analysed.run.source
    if isinstance(spec, Open) and len(source.devices) > 1 and source.device_index in source.devices:
        st.selectbox(
            "Device",
            source.devices,
            source.devices.index(source.device_index),
            format_func="cuda:{}".format,
            key=f"device:{analysed.serial}",
            on_change=lambda: st.session_state.update(
                {device_key(spec.path): st.session_state[f"device:{analysed.serial}"]}
            ),
            label_visibility="collapsed",
            width=110,
        )


def _actions(analysed: AnalysedRun, report_button: Download) -> None:
    def saved() -> bytes:
        file = io.BytesIO()
        write_run(analysed.run, file)
        return file.getvalue()

    if st.session_state.get("pinned"):
        st.button("Unpin", icon=":material/keep_off:", on_click=pin, args=[None], size="small")
    if st.session_state.get("pinned") is not analysed:
        compare = "Keep this run, then change anything to see both side by side."
        st.button("Pin", icon=":material/keep:", on_click=pin, args=[analysed], help=compare, size="small")
    name = Path(analysed.run.source.name).stem
    with st.popover("Save", icon=":material/download:", size="small"):
        report_button(analysed, f"{name}.html")
        st.download_button("As a dashlab run", saved, f"{name}.dashlab", on_click="ignore")
        viewer = "For PyTorch's memory_viz and other tools. It has no place for modules, shapes or categories."
        st.download_button(
            "As a PyTorch snapshot", lambda: snapshot_bytes(analysed), f"{name}.pickle", help=viewer, on_click="ignore"
        )
    again = "Measure or read it again, instead of using the cached result."
    st.button("Rerun", icon=":material/refresh:", on_click=slot(RUN_SLOT).run_again, help=again, size="small")


def metrics(analysed: AnalysedRun, against: AnalysedRun | None = None, brief: bool = False) -> None:
    # A failure cuts the peaks short, and a final state has none, so differences from either would mislead.
    if against and not all(run.has_history and not run.fails for run in (analysed, against)):
        against = None
    shown = list(headline_figures(analysed).items())[: 3 if brief else None]
    for column, (label, (term, value, show)) in zip(st.columns(len(shown)), shown, strict=True):
        change = value - headline_figures(against)[label].value if against else 0
        delta = f"{'+' if change > 0 else '-'}{show(abs(change))}" if show(abs(change)) != show(0) else None
        delta = delta and delta.replace("%", " point" if delta[1:] == "1%" else " points")
        column.metric(label, show(value), delta, delta_color="inverse", help=TERMS[term])


def side_by_side(analysed: AnalysedRun, draw: Callable[[AnalysedRun, str], object], with_metrics: bool = True) -> None:
    """Calls `draw(run, key)` for the current run, and beside it for the pinned one."""
    pinned = pinned_run(analysed)
    if pinned is None:
        if with_metrics:
            metrics(analysed)
        draw(analysed, "current")
        return
    titles, figures, charts = (st.columns(2, gap="medium") for _ in range(3))
    for side, (key, run) in enumerate((("pinned", pinned), ("current", analysed))):
        others = _traits(analysed if run is pinned else pinned)
        differing = [trait for trait in _traits(run) if trait not in others] or ["the same settings"]
        titles[side].markdown(
            f"**{key.capitalize()}:** {escape(', '.join(differing))}", help=escape(", ".join(_traits(run)))
        )
        if with_metrics:
            with figures[side]:
                metrics(run, against=pinned, brief=True)
        with charts[side]:
            draw(run, key)


def _traits(analysed: AnalysedRun) -> list[str]:
    source, placement = analysed.run.source, analysed.placement
    steps = f"{analysed.trace.stream_steps:,} steps"
    requests = f"{source.requests} but not checked" if _is_unchecked(analysed) else source.requests
    return [source.name, *source.traits, steps, requests, placement.origin, *allocator_traits(analysed.run)]
