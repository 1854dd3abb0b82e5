"""One trace under many allocators and settings, side by side."""

from dataclasses import replace

import pandas as pd
import streamlit as st

from dashlab.allocators.replay import check_choice
from dashlab.analysis.explored import Explored
from dashlab.analysis.what_if import outcome_of, usual_choices
from dashlab.charts.outcomes import outcome_bars
from dashlab.records.errors import InputError
from dashlab.records.outcomes import Comparison, Outcome
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import MIB, format_size
from dashlab.records.specs import Compare
from dashlab.ui.allocator_controls import capacity_control, choice_controls
from dashlab.ui.current import pinned_run, shown_source
from dashlab.ui.header import show_chart
from dashlab.ui.tables import size_columns
from dashlab.ui.text import TERMS, escape
from dashlab.ui.waiting import wait_for

_QUICK_EVENTS = 100_000  # past this, searching for each smallest capacity takes long enough to be asked for


def comparison_view(explored: Explored) -> None:
    current = explored.placement.choice
    added: list[AllocatorChoice] = st.session_state.setdefault("added_choices", [])
    try:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            with st.container(width=230):
                own = "No limit" if current.capacity_bytes is None else f"As now: {format_size(current.capacity_bytes)}"
                base = replace(
                    current, capacity_bytes=capacity_control("what_if", "Capacity for all", own, current.capacity_bytes)
                )
            _add_choice(added)
            quick = explored.trace.events <= _QUICK_EVENTS
            find_capacity = st.toggle("Find the smallest capacity", quick, key=f"find_capacity:{quick}")
    except InputError as error:
        st.error(escape(str(error)))
        return

    usual = usual_choices(base)
    own_choices = [replace(choice, capacity_bytes=base.capacity_bytes) for choice in added]
    groups = {"usual": usual, "added": [choice for choice in own_choices if choice not in usual]}
    with st.container(gap=None):  # so that the chart keeps its place when a group is added
        comparisons = [
            wait_for(name, Compare(shown_source(), choices, find_capacity), lambda job: job.read(Comparison))
            for name, choices in groups.items()
            if choices
        ]
    if not (finished := [comparison for comparison in comparisons if comparison]):
        return
    named = [(_name(o.settings, current), o) for comparison in finished for o in comparison.outcomes]
    named.sort(key=lambda pair: (pair[1].ooms > 0, pair[1].peak_reserved_bytes))
    if pinned := pinned_run(explored):
        named.insert(0, (f"pinned: {pinned.run.source.name}, {pinned.placement.origin}", outcome_of(pinned.run)))
    show_chart(outcome_bars(named, finished[0].floor_bytes), "outcomes", "Peak reserved memory under each choice")
    _table(named)
    if explored.run.placement.origin == "recorded":
        st.caption(
            "The recorded settings replay from the recording's own first state. Every other row, and every search for "
            "a capacity, starts from an empty allocator, and so also counts the driver calls for what was already live."
        )


def _add_choice(added: list[AllocatorChoice]) -> None:
    with st.popover("Add your own", icon=":material/add:"):
        choice = choice_controls("what_if")
        check_choice(choice)
        st.button(
            "Add to the comparison", type="primary", on_click=added.append, args=[choice], disabled=choice in added
        )
        st.button("Remove those added", on_click=added.clear, disabled=not added)


def _name(choice: AllocatorChoice, current: AllocatorChoice) -> str:
    parts = (
        [choice.alloc_conf or "default settings"]
        if choice.allocator == "caching"
        else [f"{choice.allocator} allocator"]
    )
    parts += [f"torch {choice.torch_version}"] * (choice.torch_version != current.torch_version)
    is_current = replace(choice, capacity_bytes=current.capacity_bytes) == current
    return ", ".join(parts + choice.habits()) + " (now)" * is_current


def _table(named: list[tuple[str, Outcome]]) -> None:
    def first_failure(outcome: Outcome) -> str:
        if not (failure := outcome.first_failure):
            return "none"
        return f"{format_size(failure.requested_bytes)} " + (
            f"in step {failure.step}" if failure.step else f"at event {failure.event:,}"
        )

    table = pd.DataFrame(
        {
            "Replayed with": name,
            "Peak reserved": outcome.peak_reserved_bytes / MIB,
            "Fragmentation": 100 * outcome.fragmentation,
            "Driver calls": outcome.driver_allocations,
            "Retries": outcome.retries,
            "First failure": first_failure(outcome),
            "Smallest capacity": outcome.smallest_capacity_bytes and outcome.smallest_capacity_bytes / MIB,
        }
        for name, outcome in named
    )
    found = "The smallest found with no failure. It can be below the peak, since a full device flushes the cache."
    columns = size_columns({"Peak reserved": TERMS["reserved"], "Smallest capacity": found}, decimals=0) | {
        "Fragmentation": st.column_config.NumberColumn(format="%.0f%%", help=TERMS["fragmentation"]),
        "Driver calls": st.column_config.NumberColumn(format="%,d", help=TERMS["driver calls"]),
        "Retries": st.column_config.NumberColumn(help="How often a full device forced the whole cache out."),
    }
    st.dataframe(
        table.dropna(axis="columns", how="all"),
        hide_index=True,
        column_config=columns,
        height="content",
        placeholder="",
    )
