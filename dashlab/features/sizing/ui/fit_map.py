"""The map of the capacity that each shape needs: from the law at once if that is at hand, and from its job."""

import math
from dataclasses import dataclass, replace

import streamlit as st

from dashlab.analysis.law.stream_steps import StreamSteps
from dashlab.analysis.law.traces import covers
from dashlab.features.sizing.analysis.fit_cells import computed_cell, grid_shapes, largest_power_of_two
from dashlab.features.sizing.analysis.fit_grid import Reach, map_sentence, map_sizes
from dashlab.features.sizing.analysis.jobs import map_job
from dashlab.features.sizing.charts import fit_map
from dashlab.features.sizing.records import Fit, FitCell, LargestFit, MapFit
from dashlab.jobs.law import law_job
from dashlab.records.models.info import ModelInfo
from dashlab.records.shapes import ShapeColumns
from dashlab.records.specs import FindLaw
from dashlab.records.trace import Shape
from dashlab.ui.charts import show_wide_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.session.behind import has_ended, run_behind
from dashlab.ui.session.laws import LAW_SLOT, KnownLaw, find_law_behind, law_at_hand, most_events, working_out
from dashlab.ui.session.waiting import slot, wait_for
from dashlab.ui.text import escape

_MAP, _LAW, _CELLS, _REACH = "fit_map", "fit_law", "computed_cells", "fit_reach"
_ROOM = 8


@dataclass(frozen=True)
class MapRequest:
    fit: Fit
    info: ModelInfo
    own: Shape  # each dimension at its largest in the stream
    tops: dict[str, int | None]  # of each axis, where the user has given one

    @property
    def capacity_bytes(self) -> int:
        return self.fit.choice.capacity_bytes or 0


def map_controls(fit: Fit, info: ModelInfo) -> MapRequest:
    model, mapped, given = fit.run.model, [fit.vary], fit.run.stream.columns().sizes
    own = {name: int(given[name].max()) if name in given else size or 1 for name, size in info.dimensions.items()}
    if others := [name for name in info.dimensions if name != fit.vary]:
        mapped.append(st.selectbox("Map it against", others, **kept(f"fit:{model}:across")))
    tops = {}
    for name in mapped:
        state = kept(f"fit:{model}:top:{name}:{own[name]}")
        tops[name] = st.number_input(f"{escape(name)} up to", 1, 2**30, None, placeholder="auto", **state)
    return MapRequest(fit, info, own, tops)


def show_computed_map(request: MapRequest) -> bool:
    """Whether the map could be drawn before the search has ended."""
    known = law_at_hand(*_law_for(request, {}))
    if not (known and known.outlines):
        return False
    if (reach := _kept_reach(request.fit)) is None:
        with working_out(known.outlines):
            largest = largest_power_of_two(known.outlines, request.fit, request.own)
        if largest is None:
            return False
        reach = Reach(largest, is_models_last=False)
    task = _map_task(request, reach)
    if has_ended(_MAP, task) or slot(_MAP).last_spec == task:
        _show_traced(request, task)
    elif cells := _computed_cells(known, request.own, task):
        st.empty()  # where waiting for the job has its place, so that the chart keeps its own
        _draw(request, task, cells, "The map is worked out from the model's formulas, and is not yet checked.")
        run_behind(_MAP, task)
    else:
        return False
    return True


def show_map(request: MapRequest, found: LargestFit) -> None:
    reach = _kept_reach(request.fit) or Reach(found.largest, is_models_last=bool(found.limit))
    _show_traced(request, task := _map_task(request, reach))
    find_law_behind(*_law_for(request, task.sizes))


def _law_for(request: MapRequest, sizes: dict[str, list[int]]) -> tuple[str, FindLaw]:
    """The slot and the task. A map that passes the sliders' ends widens the spans, with room for the next map."""
    task = law_job(request.fit.run, request.info)
    tops: dict[str, int] = st.session_state.setdefault(f"{_LAW}:tops:{task.run.model}", {})
    spans = {}
    for name, (low, high) in task.spans.items():
        if (largest := max(sizes.get(name, [0]))) > max(high, tops.get(name, 0)):
            tops[name] = _ROOM * largest
        limit = request.info.ranges.get(name, (1, None))[1] or math.inf
        spans[name] = low, int(max(high, min(tops.get(name, 0), limit)))
    task, sidebars = replace(task, spans=spans), slot(LAW_SLOT).job
    return LAW_SLOT if sidebars and sidebars.spec == task else _LAW, task


def _kept_reach(fit: Fit) -> Reach | None:
    """The first that was found is kept, so that the axes stay as they are when the law or the search gives another."""
    reach: Reach | None
    job, reach = st.session_state.get(_REACH, (None, None))
    return reach if job == fit else None


def _map_task(request: MapRequest, reach: Reach) -> MapFit:
    st.session_state[_REACH] = request.fit, reach
    return map_job(
        request.fit,
        map_sizes(request.info, law_job(request.fit.run, request.info).spans, request.own, request.tops, reach),
    )


def _computed_cells(known: KnownLaw, own: Shape, task: MapFit) -> list[FitCell] | None:
    """None if they are too many for the server, or the law does not cover them all."""
    assert known.outlines
    if st.session_state.get(_CELLS, [None])[0] != (task.run, task.choice, id(known)):
        st.session_state[_CELLS] = (task.run, task.choice, id(known)), {}
    made: dict[str, FitCell] = st.session_state[_CELLS][1]
    shapes = grid_shapes(own, task.sizes)
    missing = [shape for shape in shapes if repr(shape) not in made]
    if missing:
        with working_out(known.outlines):
            steps = ShapeColumns.of([missing[0], *missing])  # each once, as a later step
            is_covered = covers(known.outlines, steps)
            if not is_covered or StreamSteps.of(known.outlines, steps).has_more_events_than(2 * most_events()):
                return None
    for shape in missing:
        with working_out(known.outlines):
            cell = computed_cell(known.outlines, task.run, shape, task.choice)
        if cell is None:
            return None
        made[repr(shape)] = cell
    return [made[repr(shape)] for shape in shapes]


def _show_traced(request: MapRequest, task: MapFit) -> None:
    if cells := wait_for(_MAP, task):
        _draw(request, task, cells)


def _draw(request: MapRequest, task: MapFit, cells: list[FitCell], caveat: str = "") -> None:
    show_wide_chart(fit_map(cells, task.sizes, request.capacity_bytes), "fit_map", "The memory that each shape needs")
    if request.fit.run.compile != "off":
        caveat += " The map is without torch.compile, as compiling each cell would take too long."
    st.caption(
        f"{escape(map_sentence(cells, request.capacity_bytes))} Each cell is the smallest capacity found in which "
        f"that shape runs alone. A stream of changing shapes can need more. {caveat}"
    )
