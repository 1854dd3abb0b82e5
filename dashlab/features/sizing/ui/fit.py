"""Peak memory over two dimensions against a card's limit, and the largest size that fits."""

from dataclasses import replace

import streamlit as st

from dashlab.features.sizing.analysis.fit_grid import doubling_sizes, map_sentence
from dashlab.features.sizing.analysis.sentences import fit_sentence, mode_phrase
from dashlab.features.sizing.charts import fit_map
from dashlab.features.sizing.records import Fit, MapFit
from dashlab.records.cards import CARDS
from dashlab.records.errors import InputError
from dashlab.records.models.info import ModelInfo
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Describe, Record, Replay
from dashlab.ui.charts import show_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.sidebar.allocator import capacity_control, card_label
from dashlab.ui.sidebar.source import chosen_spec
from dashlab.ui.text import escape, for_page

_USUAL_CARD = "t4"


def fit_view(run: Record) -> None:
    run = replace(run, predict=True, device="cpu", compile="off")
    info = wait_for("ranges", Describe(run.model, run.setup, run.options))
    if info and not info.dimensions:
        st.info("This model has no dimension to vary. Set **Run on** to *predicted* to see what its one shape needs.")
    if not (info and info.dimensions):
        return
    answer = st.container(key="fit_answer")
    try:
        choice, vary, multiple_of, sizes = _controls(run, info)
    except InputError as error:
        st.error(for_page(error))
        return
    assert choice.capacity_bytes
    with answer:
        found = wait_for("fit", Fit(run, vary, choice, multiple_of))
        if found is None:
            return
        st.markdown(f"#### {escape(fit_sentence(found))}", anchors=False)
        with st.container(horizontal=True, gap="xsmall"):
            held = (f"{name}={text}" for name, text in run.stream.dimensions.items() if name != vary)
            st.badge(escape(", ".join([mode_phrase(run), *held])), color="gray", help="As set in the sidebar.")
            left_out = "The CUDA context, cuDNN's workspaces and some kernels' scratch space are left out."
            st.badge("Requests predicted", color="orange", help=left_out)
            st.badge("Placement replayed", color="blue", help=f"Through a model of the {escape(str(choice))}.")
    # The map does not depend on the capacity, so another card only moves the line.
    mapped = MapFit(run, sizes, replace(choice, capacity_bytes=None))
    if cells := wait_for("fit_map", mapped):
        show_chart(fit_map(cells, sizes, choice.capacity_bytes), "fit_map", "The memory that each shape needs")
        st.caption(
            f"{escape(map_sentence(cells, choice.capacity_bytes))} Each cell is the smallest capacity found in which "
            "that shape runs alone. A stream of changing shapes can need more."
        )
    for warning in found.warnings:
        st.warning(for_page(warning))


def _controls(run: Record, info: ModelInfo) -> tuple[AllocatorChoice, str, int, dict[str, list[int]]]:
    spec, card = chosen_spec(), run.target or _USUAL_CARD
    choice = spec.choice if isinstance(spec, Replay) else AllocatorChoice()
    names, shapes = list(info.dimensions), run.stream.shapes()
    with st.container(horizontal=True, wrap=False):
        usual = "As in the sidebar" if choice.capacity_bytes else card_label(card)
        capacity = capacity_control(
            "fit", "Card or capacity", usual, choice.capacity_bytes or CARDS[card].capacity_bytes
        )
        if capacity is None:
            raise InputError("With no limit, everything fits. Choose a card, or type a size.")
        vary = st.selectbox("Find the largest", names, **kept(f"fit:{run.model}:vary"))
        multiple_of = st.number_input("In multiples of", 1, **kept("fit:multiple"))
        others = [name for name in names if name != vary]
        mapped = [
            vary,
            *([st.selectbox("Map it against", others, **kept(f"fit:{run.model}:across"))] if others else []),
        ]
        sizes = {}
        for name in mapped:
            bounds = info.ranges.get(name, (1, None))
            largest = max(shape.get(name, info.dimensions[name] or 1) for shape in shapes)
            roomy = 1 << (max(32, (32 if largest < 32 else 8) * largest) - 1).bit_length()
            key = f"fit:{run.model}:top:{name}:{largest}"
            top = st.number_input(f"{escape(name)} up to", 1, 2**30, min(roomy, bounds[1] or roomy), **kept(key))
            sizes[name] = doubling_sizes(top, bounds)
    return replace(choice, capacity_bytes=capacity), vary, multiple_of, sizes
