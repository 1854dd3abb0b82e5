"""The largest size that fits a card, above a map of what each shape needs."""

from dataclasses import replace

import streamlit as st

from dashlab.features.sizing.analysis.jobs import fit_job
from dashlab.features.sizing.analysis.sentences import fit_sentence, prediction_phrase
from dashlab.features.sizing.records import Fit, LargestFit
from dashlab.features.sizing.ui.fit_map import map_controls, show_computed_map, show_map
from dashlab.records.cards import CARDS, USUAL_CARD, card_in, parse_capacity
from dashlab.records.errors import InputError
from dashlab.records.models.info import ModelInfo
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Record, Replay
from dashlab.ui.changes import changed_allocator, changed_options, changes_badge
from dashlab.ui.links.kept import kept
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.sidebar.allocator import CAPACITY, card_label
from dashlab.ui.sidebar.source import chosen_spec
from dashlab.ui.text import escape, for_page, headline_markdown

FIT_TAB = "Will it fit?"


def fit_view(run: Record) -> None:
    info = wait_for("ranges", run.description)
    if info and not info.dimensions:
        st.info("This model has no dimension to vary. Set **Run on** to *predicted* to see what its one shape needs.")
    if not (info and info.dimensions):
        return
    answer = st.container(key="fit_answer")
    try:
        with st.container(key="fit_controls", horizontal=True, wrap=False):
            job = _search_controls(run, info)
            request = map_controls(job, info)
    except InputError as error:
        st.error(for_page(error))
        return
    picture = st.container(key="fit_picture")
    with picture:
        is_mapped = show_computed_map(request)
    with answer:
        if (found := wait_for("fit", job)) is None:
            return
        _show_answer(job, found)
    if not is_mapped:
        with picture:
            show_map(request, found)
    for warning in found.warnings:
        st.warning(for_page(warning))


def _show_answer(job: Fit, found: LargestFit) -> None:
    st.markdown(headline_markdown(fit_sentence(found)), anchors=False)
    if found.limit:
        st.caption(f"The limit: {for_page(found.limit)}")
    with st.container(horizontal=True, gap="xsmall"):
        held = (f"{name}={text}" for name, text in job.run.stream.dimensions.items() if name != job.vary)
        st.badge(escape(", ".join([*found.traits, *held])), color="gray", help="As set in the sidebar.")
        left_out = "The CUDA context, cuDNN's workspaces and some kernels' scratch space are left out."
        st.badge(prediction_phrase(found), color="orange", help=left_out)
        st.badge("Placement replayed", color="blue", help=f"Through a model of the {escape(str(job.choice))}.")
        changes_badge(changed_allocator(replace(job.choice, capacity_bytes=None)) + changed_options(job.run))


def _search_controls(run: Record, info: ModelInfo) -> Fit:
    spec = chosen_spec()
    # The settings of a snapshot's replay are not the model's.
    choice = spec.choice if isinstance(spec, Replay) and isinstance(spec.of, Record) else AllocatorChoice()
    capacity = st.session_state.get(CAPACITY) if choice.capacity_bytes else None
    usual = run.target or USUAL_CARD
    own = st.selectbox(
        "Card or capacity",
        list(CARDS),
        index=None,
        format_func=card_label,
        placeholder="As in the sidebar" if capacity else card_label(usual),
        help="A card also decides which attention kernels there are. A size, such as `24GiB`, sets only the capacity.",
        accept_new_options=True,
        **kept("fit:capacity"),
    )
    # A card here takes the place of the sidebar's.
    if own:
        run = replace(run, target=card_in(own) or run.target)
    capacity = own or capacity or usual
    vary = st.selectbox("Find the largest", list(info.dimensions), **kept(f"fit:{run.model}:vary"))
    multiple_of = st.number_input("In multiples of", 1, 2**30, **kept("fit:multiple"))
    return fit_job(run, replace(choice, capacity_bytes=parse_capacity(capacity)), capacity, vary, multiple_of)
