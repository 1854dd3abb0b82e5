"""One trace under many allocators and settings, side by side."""

from dataclasses import replace

import streamlit as st

from dashlab.allocators.replay import check_choice
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.what_if import outcome_of
from dashlab.features.diagnosis.analysis.comparing import choice_name, comparison_notes, floor_sentence, ranked
from dashlab.features.diagnosis.analysis.side_by_side import usual_choices
from dashlab.features.diagnosis.charts.outcomes import Scale, outcome_bars, outcome_scale
from dashlab.features.diagnosis.content import replays_table
from dashlab.features.diagnosis.records.advice import Compare
from dashlab.records.outcomes import Outcome
from dashlab.records.placement import AllocatorChoice
from dashlab.records.sizes import format_size
from dashlab.records.specs import Open
from dashlab.tables.terms import TERMS
from dashlab.ui.charts import show_wide_chart
from dashlab.ui.session.current import pinned_run, shown_source
from dashlab.ui.session.own_files import content_key
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.sidebar.allocator import capacity_control, choice_controls
from dashlab.ui.tables import show_table, size_columns

_QUICK_EVENTS = 100_000  # past this, searching for each smallest capacity takes long enough to be asked for


def chosen_capacity(analysed: AnalysedRun) -> AllocatorChoice:
    """The current choice, at the capacity asked for. Raises InputError if that is no size."""
    current = analysed.run.own_choice
    own = "No limit" if current.capacity_bytes is None else f"As now: {format_size(current.capacity_bytes)}"
    with st.container(width=230):
        return replace(
            current, capacity_bytes=capacity_control(_place(), "Capacity for all", own, current.capacity_bytes)
        )


def comparison_controls(analysed: AnalysedRun) -> bool:
    """Returns whether to search for the smallest capacities."""
    _add_choice(_added(), analysed.run.own_choice)
    quick = analysed.trace.event_number(analysed.trace.events) <= _QUICK_EVENTS
    return st.toggle("Find the smallest capacity", quick, key=f"find_capacity:{quick}")


def comparison_view(analysed: AnalysedRun, base: AllocatorChoice, find_capacity: bool) -> None:
    usual = usual_choices(base)
    own_choices = [replace(choice, capacity_bytes=base.capacity_bytes) for choice in _added()]
    groups = {"usual": usual, "added": [choice for choice in own_choices if choice not in usual]}
    with st.container(gap=None):  # so that the chart keeps its place when a group is added
        comparisons = [
            wait_for(name, Compare(shown_source(), choices, find_capacity))
            for name, choices in groups.items()
            if choices
        ]
    if not (finished := [comparison for comparison in comparisons if comparison]):
        return
    outcomes, floor = ranked([o for comparison in finished for o in comparison.outcomes]), finished[0].floor_bytes
    named = [(choice_name(outcome.settings, base), outcome) for outcome in outcomes]
    if pinned := pinned_run(analysed):
        named.insert(0, (f"pinned: {pinned.run.source.name}, {pinned.placement.origin}", outcome_of(pinned.run)))
    show_wide_chart(outcome_bars(named, floor), "outcomes", "Reserved memory under each choice")
    st.caption(floor_sentence(analysed, floor))
    _table(named, outcome_scale(named, floor), "Peak reserved" if analysed.has_history else "Reserved")
    st.caption("  \n".join(comparison_notes(analysed, finished[0])))


def _place() -> str:
    """Begins the controls' keys. A recording has a card and settings of its own, so it inherits no other's."""
    source = shown_source()
    return f"{content_key(source.path)}:{source.device_index}:what_if" if isinstance(source, Open) else "what_if"


def _added() -> list[AllocatorChoice]:
    added: list[AllocatorChoice] = st.session_state.setdefault(f"{_place()}:added", [])
    return added


def _add_choice(added: list[AllocatorChoice], start: AllocatorChoice) -> None:
    with st.popover("Add your own", icon=":material/add:"):
        choice = choice_controls(_place(), start)
        check_choice(choice)
        st.button(
            "Add to the comparison", type="primary", on_click=added.append, args=[choice], disabled=choice in added
        )
        st.button("Remove those added", on_click=added.clear, disabled=not added)


def _table(named: list[tuple[str, Outcome]], scale: Scale, reserved: str) -> None:
    sizes = {
        reserved: TERMS["reserved"],
        "To spare": "How much memory was left at the fullest moment.",
        "Smallest capacity": (
            "The smallest capacity in which no request failed. It can be below the peak, since a full "
            "device empties the cache."
        ),
    }
    columns = size_columns(sizes, scale.decimals, scale.name) | {
        "Fragmentation": st.column_config.NumberColumn(format="%.0f%%", help=TERMS["fragmentation"]),
        "Driver calls": st.column_config.NumberColumn(format="%,d", help=TERMS["driver calls"]),
        "Retries": st.column_config.NumberColumn(
            format="%,d", help=("How often the device was full, so that the allocator had to empty its cache.")
        ),
    }
    frame = replays_table(named, scale, reserved).frame
    show_table(frame, "replays", column_config=columns, height="content", placeholder="")
