"""What each padding policy does to the current model's memory and, on request, to its time."""

from dataclasses import replace
from typing import Any

import pandas as pd
import streamlit as st

from dashlab.features.padding.analysis import sentences as say
from dashlab.features.padding.analysis.comparison import FedModel, PolicyComparison
from dashlab.features.padding.analysis.memory_sentences import memory_sentence, requested_sentence, sampling_sentence
from dashlab.features.padding.analysis.policy_streams import TIMED_BATCHES
from dashlab.features.padding.charts.policies import time_bars, trade_off
from dashlab.features.padding.records.studies import NOT_EVERY_BATCH, PolicyTimes, TimePolicies, Weighing, WeighPolicies
from dashlab.features.padding.ui.controls import PaddingChoice, padding_state
from dashlab.features.padding.ui.waste import Badge, percent_column, show_list_warnings, show_waste_heading
from dashlab.records import limits
from dashlab.records.shapes import DEFAULT_STEPS, ORDERS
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

_TIMES, _PICKED = "policy times", "picked_policy"


def memory_view(choice: PaddingChoice, header: Any) -> None:
    status, picture, controls = (
        st.container(gap="xsmall"),
        st.container(),
        st.container(horizontal=True, vertical_alignment="bottom"),
    )
    weighing, model = None, choice.model
    if model:
        asked = _asked(choice, model, controls)
        job, weighing, sampling = _weigh(asked, status, controls)
    if not (model and weighing):
        show_waste_heading(header, say.policies_sentence(choice.traffic, choice.settings), choice)
        return

    picked = st.session_state.get(_PICKED, "")
    badges: list[Badge] = [
        (f"Requests {weighing.requests}", "blue" if job.run.predict else "green", " ".join(weighing.warnings)),
        ("Placement replayed", "blue", f"Through a model of the {job.choice}."),
    ]
    if job.sampled:
        badges.append((f"{len(job.sampled)} of {len(job.streams)} sampled", "orange", sampling))
    show_waste_heading(header, memory_sentence(asked, weighing, picked), choice, badges)
    with picture:
        chosen = _pick_on_chart(choice, weighing, picked)
    timing = choice.time_job(model.run.device)
    with controls:
        timed = timing_button(
            _TIMES, timing, "Measure time", "Runs the model for real, several times under each policy."
        )
    explore_help = (
        "The other pages then show these batches, or a sample if there are many. The sidebar has a button to go back."
    )
    controls.button(
        f"Explore “{chosen}” on the other pages",
        help=explore_help,
        on_click=_lend,
        args=[asked, job, chosen],
    )
    st.caption(f"Click a point to pick it. {requested_sentence(choice, weighing)} {sampling}")
    show_list_warnings(choice)
    times = _times(timing) if timed else None
    _table(choice, weighing, times)
    for name, error in ((times.errors if times else {}) | weighing.errors).items():
        st.warning(f"**{escape(name)}:** {for_page(error)}")


def _asked(choice: PaddingChoice, model: FedModel, controls: Any) -> PolicyComparison:
    real = f"run on {model.run.device.upper()}"
    usual = "predicted" if choice.predictable else real
    how = (
        "A prediction takes every batch, and needs no memory for the tensors. A real run takes a sample if "
        "there are many."
    )
    mode = controls.segmented_control(
        "Requests", ["predicted", real], default=usual, required=True, help=how, **padding_state(f"mode:{real}:{usual}")
    )
    stream = model.run.stream
    orders = "*Given* runs the batches as they form. *Falling* often reserves less."
    order = controls.selectbox(
        "Order", ORDERS, ORDERS.index(stream.order), help=orders, width=120, **padding_state(f"order:{stream.order}")
    )
    run = replace(model.run, stream=replace(stream, order=order))
    run = replace(run, predict=False, target="") if mode == real else replace(run, predict=True, device="cpu")
    return replace(choice, model=replace(model, run=run))


def _weigh(asked: PolicyComparison, status: Any, controls: Any) -> tuple[WeighPolicies, Weighing | None, str]:
    """Every batch wherever that is quick, and otherwise a sample. With the sentences that say which."""
    assert asked.model
    run, spec, why = asked.model.run, chosen_spec(), ""
    allocator = spec.choice if isinstance(spec, Replay) else asked.model.usual_allocator
    if (run.predict and not run.trace_every_step) or asked.most_batches <= DEFAULT_STEPS:
        job = asked.every_batch_job(allocator)
        with status:
            weighing = wait_for("policy memory", job)
        if not (weighing and weighing.why_too_slow):
            return job, weighing, sampling_sentence(job, DEFAULT_STEPS)
        why = f"{NOT_EVERY_BATCH} {weighing.why_too_slow} "
    sample = "A policy with fixed shapes runs every one. Any other with more shapes than this is sampled."
    steps = controls.number_input(
        "Batches in a sample", 3, limits.STEPS.value, DEFAULT_STEPS, help=sample, width=170, **padding_state("steps")
    )
    job = asked.sample_job(steps, allocator)
    with status:
        return job, wait_for("sampled policy memory", job), escape(why) + sampling_sentence(job, steps)


def _lend(asked: PolicyComparison, job: WeighPolicies, name: str) -> None:
    """The other pages may run the model for real, so they get a sample of a long stream."""
    stream = job.streams[name]
    if stream.whole_log:
        sample = asked.sample_job().streams[name]
        note = f"These are {sample.count_steps():,} of the {stream.count_steps():,} batches of “{name}”."
        stream = replace(sample, notes=[note])
    lend_stream(name, stream)


def _pick_on_chart(choice: PaddingChoice, weighing: Weighing, picked: str) -> str:
    traffic = choice.traffic
    wastes = {policy.name: traffic.waste(policy) for policy in choice.policies if policy.name in weighing.memory}
    points = {
        name: (w.wasted_flops_fraction or w.padding_fraction, weighing.memory[name]) for name, w in wastes.items()
    }

    def pick() -> None:
        for point in st.session_state.trade_off.selection.points:
            st.session_state[_PICKED] = point.get("customdata")

    own = [policy.name for policy in choice.policies if policy.kind == "own"]
    chosen = next(name for name in (picked, *own, choice.planned.name, *points) if name in points)
    st.plotly_chart(
        trade_off(points, "FLOPs" if traffic.cost else say.unit_of(traffic), chosen, 320, weighing.sampled),
        key="trade_off",
        alt="Each policy's waste against its peak of reserved memory",
        on_select=pick,
        selection_mode="points",
        config={"displayModeBar": False},
    )
    return chosen


def _times(job: TimePolicies) -> PolicyTimes | None:
    if times := wait_for(_TIMES, job):
        how = (
            f"Up to {TIMED_BATCHES} batches of each policy are timed, from the lightest to the heaviest. The "
            "rest are interpolated."
        )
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
            "Batches run": memory.steps,
            "Overhead": 100 * (1 - memory.peak_requested_bytes / max(1, memory.peak_reserved_bytes)),
            "Fragmentation": 100 * memory.fragmentation,
            "Failures": memory.ooms or None,
            "Worst batch": str(choice.traffic.worst_full_batch(policy)),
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
