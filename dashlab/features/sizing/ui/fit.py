"""Peak memory over two dimensions against a card's limit, and the largest size that fits."""

from dataclasses import replace

import streamlit as st

from dashlab.features.sizing.analysis.fit_grid import doubling_sizes, map_sentence
from dashlab.features.sizing.analysis.jobs import fit_job, map_job
from dashlab.features.sizing.analysis.sentences import fit_sentence, prediction_phrase
from dashlab.features.sizing.charts import fit_map
from dashlab.features.sizing.records import Fit, LargestFit
from dashlab.records.cards import CARDS, card_in, parse_capacity
from dashlab.records.errors import InputError
from dashlab.records.models.info import ModelInfo
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Describe, Record, Replay
from dashlab.ui.changes import changed_allocator, changed_options, changes_badge
from dashlab.ui.charts import show_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.sidebar.allocator import CAPACITY, card_label
from dashlab.ui.sidebar.source import chosen_spec
from dashlab.ui.text import escape, for_page

_USUAL_CARD = "t4"


def fit_view(run: Record) -> None:
    info = wait_for("ranges", Describe(run.model, run.setup, run.options))
    if info and not info.dimensions:
        st.info("This model has no dimension to vary. Set **Run on** to *predicted* to see what its one shape needs.")
    if not (info and info.dimensions):
        return
    answer = st.container(key="fit_answer")
    try:
        with st.container(horizontal=True, wrap=False):
            job = _search_controls(run, info)
            tops = _map_controls(job, info)
    except InputError as error:
        st.error(for_page(error))
        return
    with answer:
        if (found := wait_for("fit", job)) is None:
            return
        _show_answer(job, found)
    # The user's own sizes and the model's last are mapped too, as they may be the only ones that run.
    own = {name: [_own_size(run, info, name)] for name in tops}
    if found.limit:
        own[job.vary].append(found.largest)
    sizes = {name: doubling_sizes(top, info.ranges.get(name, (1, None)), own[name]) for name, top in tops.items()}
    if cells := wait_for("fit_map", map_job(job, sizes)):
        show_chart(fit_map(cells, sizes, found.capacity_bytes), "fit_map", "The memory that each shape needs")
        st.caption(
            f"{escape(map_sentence(cells, found.capacity_bytes))} Each cell is the smallest capacity found in which "
            "that shape runs alone. A stream of changing shapes can need more."
        )
    for warning in found.warnings:
        st.warning(for_page(warning))


def _show_answer(job: Fit, found: LargestFit) -> None:
    st.markdown(f"#### {escape(fit_sentence(found))}", anchors=False)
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
    usual = run.target or _USUAL_CARD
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


def _map_controls(job: Fit, info: ModelInfo) -> dict[str, int]:
    """The top of each of the map's axes."""
    model, mapped = job.run.model, [job.vary]
    if others := [name for name in info.dimensions if name != job.vary]:
        mapped.append(st.selectbox("Map it against", others, **kept(f"fit:{model}:across")))
    tops = {}
    for name in mapped:
        own, most = _own_size(job.run, info, name), info.ranges.get(name, (1, None))[1]
        roomy = 1 << (max(32, (32 if own < 32 else 8) * own) - 1).bit_length()
        key = f"fit:{model}:top:{name}:{own}"
        tops[name] = st.number_input(f"{escape(name)} up to", 1, 2**30, min(roomy, most or 2**30, 2**30), **kept(key))
    return tops


def _own_size(run: Record, info: ModelInfo, name: str) -> int:
    return max(shape.get(name, info.dimensions[name] or 1) for shape in run.stream.shapes())
