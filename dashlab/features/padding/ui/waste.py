"""The padding page's views that are computed from the requests alone: policies, their batches, and the best buckets."""

import json
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import streamlit as st

from dashlab.features.padding.analysis import sentences as say
from dashlab.features.padding.analysis.policies import Policy
from dashlab.features.padding.analysis.waste import worst_index
from dashlab.features.padding.charts.batches import batch_cells, image_sizes, length_histogram
from dashlab.features.padding.charts.policies import waste_bars, waste_curve
from dashlab.features.padding.ui.controls import MOST_BUCKETS, PaddingChoice, log_actions, padding_state
from dashlab.records.plurals import count_of
from dashlab.ui.charts import show_chart, show_wide_chart
from dashlab.ui.tables import show_table
from dashlab.ui.text import escape, headline_markdown, stored_for_page

Badge = tuple[str, Literal["gray", "green", "blue", "orange"], str]  # its text, colour and help
_MOST_LINES = {False: 64, True: 16}  # on lengths, and on images


def show_heading(header: Any, sentence: str, badges: Sequence[Badge], choice: PaddingChoice | None = None) -> None:
    header.markdown(headline_markdown(sentence), anchors=False)
    with header.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        for text, colour, help_text in badges:
            st.badge(escape(text), color=colour, help=escape(help_text) or None)
        if choice:
            st.space("stretch")
            log_actions(choice)
    if choice and (warnings := [text for text in choice.traffic.log.warnings if text not in sentence]):
        header.warning(escape(" ".join(warnings)))  # in one box, so that the picture stays on the screen


def show_waste_heading(header: Any, sentence: str, choice: PaddingChoice, more: Sequence[Badge] = ()) -> None:
    log, cost = choice.traffic.log, choice.traffic.cost
    requests = count_of(len(log), "request")
    drawn = "From the sidebar's shapes, in the order drawn. Upload a log to see your own traffic."
    badges: list[Badge] = [
        (f"{log.name[:40]}: {requests}", "gray", "")
        if choice.is_log
        else (f"{requests} from {log.name}", "gray", drawn),
        ("Waste computed", "blue", "Padding ÷ padded size, over every request. Nothing is sampled."),
    ]
    if cost and choice.model:
        model = choice.model.run.model.rpartition("/")[2][:24]
        badges.append((f"FLOPs computed for {model}", "blue", say.cost_sentence(cost, log.is_images)))
    show_heading(header, say.headline(sentence, log), [*badges[: 1 if more else None], *more], choice)


def show_list_warnings(choice: PaddingChoice) -> None:
    for policy in choice.policies:
        if policy.kind == "own":
            for warning in say.list_warnings(choice.traffic, policy):
                st.warning(stored_for_page(warning))


def percent_column(help_text: str) -> Any:
    return st.column_config.NumberColumn(format="%.1f%%", help=help_text)


def policies_view(choice: PaddingChoice, header: Any) -> None:
    traffic, unit = choice.traffic, say.unit_of(choice.traffic)
    with st.spinner("Batching the requests"):
        wastes = {policy.name: traffic.waste(policy) for policy in choice.policies}
    show_waste_heading(header, say.policies_sentence(traffic, choice.settings), choice)
    show_wide_chart(waste_bars(wastes, unit), "waste", "The waste and the distinct shapes of each policy")
    show_list_warnings(choice)
    table = pd.DataFrame(
        {
            "Policy": policy.name,
            "Padding": 100 * waste.padding_fraction,
            f"Wasted {unit}": float(waste.wasted_elements),
            "Wasted GFLOPs": None if waste.wasted_flops is None else waste.wasted_flops / 1e9,
            "Shapes": waste.distinct_shapes,
            "Top three": 100 * waste.top_three_share,
            "Worst batch": str(waste.worst_batch),
            "What it does": policy.description,
        }
        for policy, waste in zip(choice.policies, wastes.values(), strict=True)
    )
    columns = {
        "Padding": percent_column("Padding ÷ padded size"),
        f"Wasted {unit}": st.column_config.NumberColumn(format="%,.0f"),
        "Wasted GFLOPs": st.column_config.NumberColumn(
            format="%,.1f", help="What the padding adds to the model's work"
        ),
        "Shapes": st.column_config.NumberColumn(
            format="%,d", help="Each needs its own static compilation or CUDA graph"
        ),
        "Top three": percent_column("The share of requests that the three commonest shapes serve"),
        "Worst batch": st.column_config.TextColumn(help="Rows × padded size, of the batch that is the most work"),
    }
    show_table(table.dropna(axis="columns", how="all"), "waste by policy", column_config=columns, height="content")


def choose_policy(place: Any, policies: list[Policy], usual: str, name: str) -> Policy:
    """By kind, so that the choice outlives a change of K."""
    named = {}
    for policy in policies:
        multiple = policy.multiple if policy.kind == "multiple" else 0
        named[f"{policy.kind}:{multiple}"] = policy
    first = next((i for i, policy in enumerate(policies) if policy.kind == usual), 0)
    chosen = place.selectbox(
        "Policy", named, first, lambda key: named[key].name, label_visibility="collapsed", **padding_state(name)
    )
    return named[chosen]


def batches_view(choice: PaddingChoice, header: Any) -> None:
    traffic = choice.traffic
    menu, start, worst, _ = st.columns([3, 1.7, 2.3, 3], vertical_alignment="center")
    policy = choose_policy(menu, choice.policies, "longest", "drawn")
    batches = traffic.batches(policy)
    to_worst = worst.toggle("Start at the worst batch", **padding_state("worst"))
    first = start.number_input(
        "First batch",
        1,
        None,
        None,
        placeholder="from batch 1",
        label_visibility="collapsed",
        disabled=to_worst,
        **padding_state("first"),
    )
    first = worst_index(batches, traffic.cost) if to_worst else min(first or 1, len(batches)) - 1
    show_waste_heading(header, say.policy_sentence(traffic, policy), choice)
    cells, sizes = st.columns(2)
    with cells:
        show_chart(
            batch_cells(batches, first, 350, traffic.log.parts), "cells", "Batches, with their real and padded cells"
        )
    with sizes:
        _sizes_chart(choice, policy, 350)
    st.caption(f"{policy.description} Drawn from batch {first + 1:,} of {len(batches):,}; of a large batch, some rows.")


def _sizes_chart(choice: PaddingChoice, policy: Policy, height: int) -> None:
    traffic, log = choice.traffic, choice.traffic.log
    if not (buckets := traffic.buckets(policy)) and traffic.waste(policy).distinct_shapes <= _MOST_LINES[log.is_images]:
        buckets = np.unique(traffic.batches(policy).padded, axis=0).tolist()
    if log.is_images:
        figure = image_sizes(traffic.batches(policy).sizes, buckets, log.columns, height)
    else:
        lengths, _, counts = traffic.distinct
        title = f"{log.columns[0]}, in {log.unit}" if log.unit else log.columns[0]
        figure = length_histogram(lengths, counts, [size for (size,) in buckets], title, height, log.parts)
    show_chart(figure, "sizes", "The sizes of the requests, and the sizes that they are padded to")


def planner_view(choice: PaddingChoice, header: Any) -> None:
    traffic = choice.traffic
    policy = choice.planned
    with st.spinner("Planning the buckets"):
        curve = traffic.curve(policy, MOST_BUCKETS // 2 if policy.count <= MOST_BUCKETS // 2 else MOST_BUCKETS)
    show_waste_heading(header, say.plan_sentence(traffic, policy), choice)
    sizes, against = st.columns([3, 2])
    with sizes:
        _sizes_chart(choice, policy, 330)
    with against:
        unit = "FLOPs" if policy.by_flops else say.unit_of(traffic)
        show_chart(waste_curve(curve, policy.count, unit, 330), "curve", "The least waste for each number of buckets")
    st.markdown(f"**Buckets:** {say.format_buckets(traffic, policy)}")
    python = say.plan_as_python(traffic, policy)

    def exported() -> str:
        return json.dumps(say.plan_as_json(traffic, policy), indent=2)

    with st.container(horizontal=True, vertical_alignment="center"):
        download: dict[str, Any] = {"on_click": "ignore", "icon": ":material/download:"}
        st.download_button("Buckets as JSON", exported, "buckets.json", type="primary", **download)
        st.download_button("As Python", python, "buckets.py", **download)
        st.caption("No other boundaries waste less. Under **More**, you can count FLOPs, or allow only multiples.")
    st.code(python, wrap_lines=True)
