"""What each padding policy does to the current model's memory and, on request, to its time."""

from dataclasses import replace
from typing import Any

import pandas as pd
import streamlit as st

from dashlab.features.padding.analysis import sentences as say
from dashlab.features.padding.analysis.policy_streams import TIMED_BATCHES, Feed, memory_job, time_job
from dashlab.features.padding.charts.policies import time_bars, trade_off
from dashlab.features.padding.records.studies import PolicyTimes, TimePolicies, Weighing, WeighPolicies
from dashlab.features.padding.ui.controls import PaddingChoice, padding_state
from dashlab.features.padding.ui.waste import Badge, percent_column, show_waste_heading
from dashlab.records import limits
from dashlab.records.cards import parse_capacity
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import MIB
from dashlab.records.specs import Replay
from dashlab.tables.terms import TERMS
from dashlab.ui.charts import show_chart
from dashlab.ui.session.timing_request import timing_button
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.sidebar.shapes import lend_stream
from dashlab.ui.sidebar.source import chosen_spec
from dashlab.ui.tables import show_table, size_columns
from dashlab.ui.text import escape, for_page

_USUAL_STEPS = 12
_TIMES = "policy times"


def memory_view(choice: PaddingChoice, header: Any) -> None:
    traffic, feed = choice.traffic, choice.feed
    status, picture, controls = (
        st.container(gap="xsmall"),
        st.container(),
        st.container(horizontal=True, vertical_alignment="bottom"),
    )
    weighing = None
    if feed:
        job, steps = _job(choice, feed, controls)
        with status:
            weighing = wait_for("policy memory", job)
    if not (feed and weighing):
        show_waste_heading(header, say.policies_sentence(traffic, choice.settings), choice)
        return

    order = choice.run.stream.order
    sampling = say.sampling_sentence(traffic, choice.policies, steps, order)
    badges: list[Badge] = [
        (f"Requests {weighing.requests}", "blue" if job.run.predict else "green", " ".join(weighing.warnings)),
        ("Placement replayed", "blue", f"Through a model of the {job.choice}."),
    ]
    if any(traffic.waste(policy).batches > steps for policy in choice.policies):
        badges.append(("Sampled", "orange", sampling))
    show_waste_heading(header, say.memory_sentence(traffic, choice.policies, weighing, order), choice, badges)
    with picture:
        chosen = _pick_on_chart(choice, weighing)
    timing = time_job(choice.run, feed, traffic, choice.policies)
    with controls:
        timed = timing_button(
            _TIMES, timing, "Measure time", "Runs the model for real, several times under each policy."
        )
    explore_help = "The other pages then show these batches, in the sidebar's mode, until you give them back there."
    controls.button(
        f"Explore “{chosen}” on the other pages",
        help=explore_help,
        on_click=lend_stream,
        args=[chosen, job.streams[chosen]],
    )
    caption = f"Click a point to pick it. {sampling}"
    if order != "given":
        caption += " For the order of arrival, set the sidebar's order to *given*."
    st.caption(caption)
    times = _times(timing) if timed else None
    _table(choice, weighing, times)
    for name, error in ((times.errors if times else {}) | weighing.errors).items():
        st.warning(f"**{escape(name)}:** {for_page(error)}")


def _job(choice: PaddingChoice, feed: Feed, controls: Any) -> tuple[WeighPolicies, int]:
    real = f"run on {choice.run.device.upper()}"
    usual = "predicted" if choice.predictable else real
    how = "A prediction needs no memory for the tensors, so it suits long requests and large models."
    mode = controls.segmented_control(
        "Requests", ["predicted", real], default=usual, required=True, help=how, **padding_state(f"mode:{real}:{usual}")
    )
    steps = controls.number_input(
        "Batches for each policy", 3, limits.STEPS.value, _USUAL_STEPS, width=170, **padding_state("steps")
    )
    if mode == real:
        run = replace(choice.run, predict=False, target="")
    else:
        run = replace(choice.run, predict=True, device="cpu")
    spec = chosen_spec()
    allocator = (
        spec.choice if isinstance(spec, Replay) else AllocatorChoice(capacity_bytes=parse_capacity(choice.run.target))
    )
    return memory_job(run, feed, traffic=choice.traffic, policies=choice.policies, steps=steps, choice=allocator), steps


def _pick_on_chart(choice: PaddingChoice, weighing: Weighing) -> str:
    traffic = choice.traffic
    wastes = {policy.name: traffic.waste(policy) for policy in choice.policies if policy.name in weighing.memory}
    points = {
        name: (w.wasted_flops_fraction or w.padding_fraction, weighing.memory[name]) for name, w in wastes.items()
    }

    def pick() -> None:
        for point in st.session_state.trade_off.selection.points:
            st.session_state.picked_policy = point.get("customdata")

    chosen: str = st.session_state.get("picked_policy", "")
    if chosen not in points:
        planned = choice.settings.planned(traffic.log.is_images).name
        chosen = planned if planned in points else next(iter(points))
    st.plotly_chart(
        trade_off(points, "FLOPs" if traffic.cost else say.unit_of(traffic), chosen, 320),
        key="trade_off",
        alt="Each policy's waste against its peak of reserved memory",
        on_select=pick,
        selection_mode="points",
        config={"displayModeBar": False},
    )
    return chosen


def _times(job: TimePolicies) -> PolicyTimes | None:
    if times := wait_for(_TIMES, job):
        how = f"Up to {TIMED_BATCHES} batches of each policy are timed, spread by work. The rest are interpolated."
        st.badge(escape(f"Time measured on {next(iter(times.per_request.values())).device}"), color="green", help=how)
        show_chart(time_bars(times.per_request), "policy_times", "The measured time per request under each policy")
    return times


def _table(choice: PaddingChoice, weighing: Weighing, times: PolicyTimes | None) -> None:
    table = pd.DataFrame(
        {
            "Policy": policy.name,
            "Padding": 100 * choice.traffic.waste(policy).padding_fraction,
            "Peak requested": memory.peak_requested_bytes / MIB,
            "Peak reserved": memory.peak_reserved_bytes / MIB,
            "Overhead": 100 * (1 - memory.peak_requested_bytes / max(1, memory.peak_reserved_bytes)),
            "Fragmentation": 100 * memory.fragmentation,
            "Failures": memory.ooms or None,
            "Worst batch": str(choice.traffic.waste(policy).worst_batch),
            "Time per request": str(times.per_request.get(policy.name, "")) if times else None,
        }
        for policy in choice.policies
        if (memory := weighing.memory.get(policy.name))
    )
    columns = size_columns({"Peak requested": TERMS["requested"], "Peak reserved": TERMS["reserved"]}, decimals=0)
    columns |= {
        "Padding": percent_column("Padding ÷ padded size"),
        "Overhead": percent_column(TERMS["overhead"]),
        "Fragmentation": percent_column(TERMS["fragmentation"]),
    }
    show_table(
        table.dropna(axis="columns", how="all"),
        "memory by policy",
        column_config=columns,
        height="content",
        placeholder="",
    )
