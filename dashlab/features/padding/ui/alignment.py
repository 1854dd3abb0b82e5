"""Whether aligned sizes are faster here, and which of the current model's matrix products miss NVIDIA's rule."""

from dataclasses import replace
from typing import Any

import pandas as pd
import streamlit as st

from dashlab.features.padding.analysis import alignment
from dashlab.features.padding.charts.alignment import achieved_rate, neighbouring_sizes
from dashlab.features.padding.records.alignment import (
    USUAL_SIZES,
    ListProducts,
    SweepSizes,
    SweepSquares,
)
from dashlab.features.padding.ui.controls import padding_state
from dashlab.features.padding.ui.waste import Badge, percent_column, show_heading
from dashlab.records.errors import InputError
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.ui.charts import show_chart
from dashlab.ui.session.current import current_model
from dashlab.ui.session.waiting import slot, wait_for
from dashlab.ui.tables import show_table
from dashlab.ui.text import escape, for_page

_LARGEST = 2**20
_HEIGHT = 330


def alignment_view(header: Any) -> None:
    run = current_model()
    try:
        sweep, multiple = _sweep_controls(run)
    except InputError as error:
        st.error(for_page(error))
    else:
        _measurement(sweep, multiple, header)
    st.divider()
    _rule(run)


def _sweep_controls(run: Record) -> tuple[SweepSizes, int]:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        operation = st.selectbox(
            "Operation", list(USUAL_SIZES), help="matmul is m × k times k × n.", width=115, **padding_state("op")
        )
        sizes = {
            name: st.number_input(escape(name), 1, _LARGEST, size, width=75, **padding_state(f"{operation}:{name}"))
            for name, size in USUAL_SIZES[operation].items()
        }
        vary = st.selectbox("Sweep", list(sizes), width=115, **padding_state(f"{operation}:vary"))
        multiple = st.number_input("Multiple", 2, 1024, 8, width=75, **padding_state("aligned to"))
        dtypes, usual = ["float32", "bfloat16", "float16"], run.dtype if run.autocast == "off" else run.autocast
        dtype = st.selectbox("Type", dtypes, dtypes.index(usual), width=110, **padding_state(f"dtype:{usual}"))
        again = "Measure again, instead of using the cached times."
        st.button("Rerun", help=again, on_click=_measure_again)
    return alignment.sweep_job(operation, sizes, vary=vary, multiple=multiple, dtype=dtype, device=run.device), multiple


def _measure_again() -> None:
    for name in ("sweep", "squares"):
        slot(name).run_again()


def _measurement(sweep: SweepSizes, multiple: int, header: Any) -> None:
    status, (left, right) = st.container(gap=None), st.columns([3, 2])
    with status:
        times = wait_for("sweep", sweep)
    if not times:
        return
    size, time = sweep.fixed[sweep.vary], times[0].time
    verdict = alignment.judge(times, sweep.vary, size, multiple)
    clear = "A difference is clear when the middle halves of the times do not overlap, and the medians are 5% apart."
    method = f"The sizes took turns for {time.rounds} rounds."
    if sweep.device == "cpu":
        method += " It says nothing of a GPU."
    badges: list[Badge] = [(verdict.name.capitalize(), "gray", clear), (f"Measured on {time.device}", "green", method)]
    show_heading(header, verdict.text, badges)
    with left:
        figure = neighbouring_sizes(times, sweep.vary, multiple, alignment.compared_sizes(size, multiple), _HEIGHT)
        show_chart(figure, "sweep", "The time of one call at neighbouring sizes")
    with right:
        if squares := wait_for("squares", SweepSquares(sweep.dtype, sweep.device)):
            show_chart(achieved_rate(squares, _HEIGHT), "rate", "The rate of arithmetic achieved against size")
    if squares:
        st.markdown(alignment.throughput_sentence(squares))


def _rule(run: Record) -> None:
    sentence, shapes = st.container(gap="xsmall"), run.stream.shapes()
    with st.container(horizontal=True):
        shape = {
            name: str(st.number_input(escape(name), 0, None, size, width=130, **padding_state(f"at:{name}:{size}")))
            for name, size in shapes[len(shapes) // 2].items()
        }
    job = ListProducts(replace(run, stream=ShapeStream(shape), compile="off"))
    if not (found := wait_for("products", job)):
        return
    sentence.markdown(f"**{escape(alignment.rule_sentence(found))}**")
    sentence.badge("A documented rule, not a measurement", color="orange")
    total = sum(product.flops for product in found.products)
    rows = [
        {
            "Module": product.module,
            "m × k × n": f"{product.m:,} × {product.k:,} × {product.n:,}",
            "Needs": f"{alignment.MULTIPLES[product.dtype]} for {product.dtype}",
            "Misses in": ", ".join(alignment.misses(product)),
            "Concerns cuBLAS": alignment.concerns_cublas(product),
            "Calls": product.calls,
            "FLOPs": 100 * product.flops / max(1, total),
            "Source line": f"{product.file}:{product.line}" if product.line else "",
        }
        for product in found.products
        if alignment.misses(product)
    ]
    if rows:
        along = "Whether a matrix lies in memory along a dimension that is not aligned"
        columns = {
            "FLOPs": percent_column("Of all its matrix products"),
            "Concerns cuBLAS": st.column_config.CheckboxColumn(help=along),
        }
        show_table(pd.DataFrame(rows), "misaligned products", column_config=columns)
    st.caption(alignment.RULE)
