"""Five ways to compile for changing shapes: how each would route the stream, and on request what each costs."""

from dataclasses import replace
from typing import Any

import pandas as pd
import streamlit as st

from dashlab.features.fusion.ui.controls import capture_data_toggle
from dashlab.features.strategies import records
from dashlab.features.strategies.analysis import sentences as words
from dashlab.features.strategies.analysis.routes import RoutePlan
from dashlab.features.strategies.charts.costs import cost_bars, payback_chart, speedup_chart
from dashlab.features.strategies.charts.routes import STEPS_DRAWN, routing_chart
from dashlab.features.strategies.records import STRATEGIES, StrategyReport, TimeStrategies, Tuning
from dashlab.records.errors import InputError
from dashlab.records.shapes import format_shape
from dashlab.records.specs import Record
from dashlab.ui.charts import show_chart, show_wide_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.session.timing_request import is_cached, timing_button
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.tables import show_table
from dashlab.ui.text import escape, for_page, headline_markdown, stored_for_page

_SLOT = "strategies"
_CACHE_HELP = "*Cold*: the path began with an empty cache. *Warm*: its graph was cached. *Partly warm*: in between."


def strategy_view(run: Record) -> None:
    sentence, bar = st.empty(), st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
    with bar:
        badges = st.empty()
        spec = _settings(replace(run, predict=False, target="", compile="off"))
    try:
        plan = RoutePlan(run.stream.shapes(), spec.tuning)
    except InputError as error:
        st.error(for_page(error))
        return
    with bar:
        slow = "Compiles and runs each one for real, which takes a few minutes. The result is cached."
        asked = timing_button(_SLOT, spec, "Time the strategies", slow)
    if not is_cached(spec):  # or it would flash by on every rerun
        sentence.markdown(headline_markdown(words.plan_sentence(plan)), anchors=False)
        badges.badge("Computed from the shapes", color="blue", help="Nothing has been compiled.", width="stretch")

    results = st.container(key="strategy_results")
    _routes(plan, spec)
    with results:
        if asked and (report := wait_for(_SLOT, spec)):
            sentence.markdown(headline_markdown(words.verdict(report)), anchors=False)
            with badges.container(horizontal=True, gap="xsmall"):
                _badges(report)
            _results(report)


def _settings(run: Record) -> TimeStrategies:
    def state(name: str) -> dict[str, Any]:
        return kept(f"strategies:{name}")

    usual = Tuning()
    with st.popover("Settings", icon=":material/tune:"):
        chosen = st.pills(
            "Strategies",
            STRATEGIES,
            selection_mode="multi",
            default=STRATEGIES,
            format_func=words.TITLES.__getitem__,
            **state("chosen"),
        )
        sampled = (
            "A stream with more is sampled. The three commonest shapes and those that are checked are always timed."
        )
        tuning = Tuning(
            st.number_input("Adaptive: ranges", 1, records.MOST_RANGES, usual.ranges, **state("ranges")),
            st.number_input("JIT: shapes in its cache", 1, records.MOST_CACHED, usual.cache_size, **state("cache")),
            st.number_input(
                "Shapes to time", 1, records.MOST_TIMED_SHAPES, usual.timed_shapes, help=sampled, **state("timed")
            ),
        )
        warm = "As after a restart with the cache kept. Otherwise each path starts from an empty cache."
        reuse = st.toggle("Reuse kernels compiled before", help=warm, **state("reuse"))
        capture_data = capture_data_toggle()
    names = [name for name in STRATEGIES if name in (chosen or STRATEGIES)]
    return TimeStrategies(run, names, tuning, reuse, capture_data)


def _routes(plan: RoutePlan, spec: TimeStrategies) -> None:
    show_wide_chart(
        routing_chart(plan, spec.strategies), "routes", "The path that serves each step under each strategy"
    )
    caption = (
        "The counts assume one graph for a path. "
        "A model that branches on a size needs more, which *Over the stream* shows."
    )
    if len(plan.shapes) > STEPS_DRAWN:
        caption = f"The first {STEPS_DRAWN} steps are drawn, and all are counted. {caption}"
    st.caption(caption)
    st.markdown("\n".join(f"- **{words.TITLES[name]}.** {words.MEANINGS[name]}" for name in spec.strategies))


def _badges(report: StrategyReport) -> None:
    method = escape(words.method_text(report))
    st.badge(f"Times and memory {escape(report.provenance)}", color="green", help=method)
    st.badge("Payback computed", color="blue", help="Compile time ÷ the time saved on a request.")
    if report.timed_steps < report.stream_steps:
        st.badge(f"{len(report.timed_shapes):,} of {report.stream_shapes:,} shapes timed", color="gray", help=method)
    if any(result.fell_back for result in report.strategies):
        st.badge("Fell back to eager", color="orange")


def _results(report: StrategyReport) -> None:
    for warning in report.warnings:
        st.warning(stored_for_page(warning))
    show_wide_chart(cost_bars(report), "costs", "Each strategy's compile time, time for a request and peak memory")
    show_chart(payback_chart(report), "payback", "Total time against eager's, as requests are served")
    table = pd.DataFrame(
        {
            "Strategy": words.TITLES[result.name],
            "Pays back after": words.payback_text(result, report.strategies[0].steady),
            "A request (quartiles)": str(result.steady),
            "Graphs": sum(compile.graphs for compile in result.compiles),
            "Outputs against eager": words.checks_text(result),
        }
        for result in report.strategies
    )
    show_table(table, "strategies", height="content")
    st.markdown("\n".join(f"- {escape(note)}" for note in words.notes_of(report)))
    blocks = "To see what fusion removed, pin a run on a memory page, then set Compile in the sidebar."
    st.caption(f"{escape(words.method_text(report))} {blocks}")
    with st.expander("Each shape, each compile and each check"):
        _details(report)
    st.markdown("**Which path serves each step of the whole stream,** computed from the shapes")


def _details(report: StrategyReport) -> None:
    show_chart(speedup_chart(report), "speedups", "Each strategy's speed-up over eager at each timed shape")
    compiles = pd.DataFrame(
        {"Strategy": words.TITLES[r.name], "Path": c.path, "Seconds": c.seconds, "Graphs": c.graphs, "Cache": c.cache}
        for r in report.strategies
        for c in r.compiles
    )
    columns = {
        "Seconds": st.column_config.NumberColumn(format="%.1f"),
        "Cache": st.column_config.TextColumn(help=_CACHE_HELP),
    }
    show_table(compiles, "strategy compiles", column_config=columns)
    checks = pd.DataFrame(
        {
            "Strategy": words.TITLES[result.name],
            "Checked at": f"{check.which}: {format_shape(check.shape)}",
            "Path": check.path,
            "Outputs": check.verdict,
            "Error": check.error,
        }
        for result in report.strategies
        for check in result.checks
    )
    error = st.column_config.NumberColumn(format="%.1e", help="The largest difference ÷ eager's largest value")
    show_table(checks, "strategy checks", column_config={"Error": error}, placeholder="")
