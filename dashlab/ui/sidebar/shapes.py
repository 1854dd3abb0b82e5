"""The sidebar's controls for a shape stream."""

from dataclasses import replace
from typing import NamedTuple, cast

import streamlit as st

from dashlab.analysis.logged_stream import with_logs, with_whole_logs
from dashlab.records import limits
from dashlab.records.models.info import ModelInfo
from dashlab.records.models.spans import Span, round_sizes, starting_sizes, usual_spans
from dashlab.records.shapes import DEFAULT_STEPS, ORDERS, Order, Range, ShapeStream, is_log, parse_dimension
from dashlab.records.specs import Record
from dashlab.ui.session.lasting import lasting, lasting_key
from dashlab.ui.sidebar.log import current_log
from dashlab.ui.sidebar.log_columns import column_controls, columns_state
from dashlab.ui.text import escape

_KINDS = ("fixed", "range", "long tail", "typed", "log")
_TYPED_HELP = "A list such as `8,16,24`, one step each; a size; or a range such as `32..4096` or `32..4096:longtail`."
_EVERY_ROW_HELP = "Turn this off to run a sample of the rows. A model with no formulas is sampled in any case."
LARGEST_SEED = 2**31
_STOPS_PER_DOUBLING = 8
_SHOWN, _LOAN = "shapes_shown", "shapes_lent"


class _Loan(NamedTuple):
    """A stream that a page has put in place of the one that the controls describe."""

    model: str
    own: ShapeStream
    name: str
    lent: ShapeStream


def lend_stream(name: str, stream: ShapeStream) -> None:
    if shown := st.session_state.get(_SHOWN):
        st.session_state[_LOAN] = _Loan(shown[0], shown[1], name, stream)


def own_stream(stream: ShapeStream) -> ShapeStream:
    loan: _Loan | None = st.session_state.get(_LOAN)
    return loan.own if loan and loan.lent == stream else stream


def stream_from_log(columns: dict[str, str], longest: float | None, per_second: int | None = None) -> None:
    """Sets the controls so that each dimension takes its column of the visitor's log."""
    if (shown := st.session_state.get(_SHOWN)) and (log := current_log()):
        kinds = {f"{shown[0]}:shape:{name}:kind": "log" for name in columns}
        st.session_state.update({_LOAN: None, **kinds, **columns_state(shown[0], log, columns, longest, per_second)})


def shape_controls(model: str, info: ModelInfo, suggested: dict[str, str], run: Record) -> ShapeStream:
    """`model` begins the controls' keys. `run` has the mode, which decides the usual number of steps."""
    loan: _Loan | None = st.session_state.setdefault(lasting_key(_LOAN), None)
    if loan and loan.model == model and set(loan.lent.dimensions) == set(info.dimensions):
        st.info(f"The shapes are the batches of the padding policy “{loan.name}”.")
        st.button("Back to my own shapes", on_click=st.session_state.update, args=[{_LOAN: None}])
        return loan.lent
    stream = _stream_controls(model, info, suggested, run)
    if not stream.whole_log:
        stream.shapes()  # refuses what it cannot draw
    st.session_state[_SHOWN] = model, stream
    return stream


def _stream_controls(model: str, info: ModelInfo, suggested: dict[str, str], run: Record) -> ShapeStream:
    initial = starting_sizes(info, suggested)
    spans = usual_spans(info, suggested)
    chosen = {name: _dimension(name, f"{model}:shape:{name}", text, spans[name]) for name, text in initial.items()}
    logged = [name for name, text in chosen.items() if text is None]
    log = column_controls(model, logged) if logged else None
    dimensions = {name: initial[name] if text is None else text for name, text in chosen.items()}
    if log:
        dimensions |= {name: f"@{log.name}:{column}" for name, column in zip(logged, log.columns, strict=True)}
    demonstration = bool(suggested) and not log  # anything else starts as the command line does
    with st.container(key="order_buttons"):  # the style that fits them in goes by this key
        order = st.segmented_control(
            "Order",
            ORDERS,
            default="rising" if demonstration else "given",
            required=True,
            **lasting("order" if demonstration else "own_order"),
            size="small",
            help="Every order runs the same shapes. *Given* is as listed, drawn or logged.",
        )
    sampled, listed = _variation(dimensions)
    usual_steps = min(listed, limits.STEPS.value) or (DEFAULT_STEPS if sampled else run.steps_at_one_shape)
    if listed and order != "given":
        st.caption(f"Your list runs in {order} order. Choose *given* to run it as typed.")
    may_take_all = log and not listed and run.predict and not run.trace_every_step
    takes_all = may_take_all and st.toggle("Every row of the log", True, help=_EVERY_ROW_HELP, **lasting("every_row"))
    with st.container(horizontal=True, wrap=False):
        steps = usual_steps
        if not takes_all:
            steps = st.number_input(
                "Steps",
                1,
                limits.STEPS.value,
                usual_steps,
                **lasting(_steps_key(dimensions, run.steps_at_one_shape)),
                disabled=bool(listed),
                help="A step is one call of the model at one shape. A list takes one step for each size.",
            )
        seed = st.number_input("Seed", 0, LARGEST_SEED, 0, **lasting("seed"))
    changed_steps = None if listed or steps == usual_steps else steps
    stream = ShapeStream(dimensions, changed_steps, cast(Order, order or "given"), seed)
    if not log:
        return stream
    logs = [(logged, log)]
    stream = with_whole_logs(stream, logs, is_default=True) if takes_all else with_logs(stream, logs)
    for note in stream.notes:  # here rather than among the run's warnings, which would crowd every page
        st.caption(escape(note))
    return replace(stream, steps=None if stream.whole_log else len(stream.logged[logged[0]]), notes=[])


def stream_state(run: Record, spans: dict[str, Span]) -> dict[str, object]:
    """The values with which the controls describe this run's stream."""
    model, stream, dimensions = run.model, run.stream, run.stream.dimensions
    if stream.steps and (listed := _variation(dimensions)[1]) and stream.steps != listed:  # a list takes no step count
        given = replace(stream, order="given").shapes()
        dimensions = {name: ",".join(str(shape[name]) for shape in given) for name in dimensions}
    state: dict[str, object] = {_LOAN: None, "order": stream.order, "seed": stream.seed}
    state[_steps_key(dimensions, run.steps_at_one_shape)] = len(run.with_usual_steps().stream.shapes())
    for name, text in dimensions.items():
        key, sizes, (least, top) = f"{model}:shape:{name}", parse_dimension(name, text), spans[name]
        if isinstance(sizes, Range) and sizes.low >= least and sizes.high <= top:
            state |= {
                f"{key}:kind": "long tail" if sizes.longtail else "range",
                f"{key}:range": (sizes.low, sizes.high),
            }
        elif isinstance(sizes, list) and len(sizes) == 1 and least <= sizes[0] <= top:
            state |= fixed_size_state(model, name, sizes[0])
        else:
            state |= {f"{key}:kind": "typed", f"{key}:typed": text}
    return state


def fixed_size_state(model: str, dimension: str, size: int) -> dict[str, object]:
    """The values with which the controls hold one dimension at that size. `model` begins their keys."""
    return {f"{model}:shape:{dimension}:kind": "fixed", f"{model}:shape:{dimension}:fixed": size}


def _steps_key(dimensions: dict[str, str], steps_at_one_shape: int) -> str:
    """Each usual number of steps has a control of its own, so that one never carries over to another."""
    sampled, listed = _variation(dimensions)
    return f"steps:{sampled}:{listed}" if sampled or listed else f"steps:fixed:{steps_at_one_shape}"


def _variation(dimensions: dict[str, str]) -> tuple[bool, int]:
    """Whether any sizes are sampled, and the length of the longest list."""
    parsed = [parse_dimension(name, text) for name, text in dimensions.items() if not is_log(text)]
    listed = max((len(sizes) for sizes in parsed if isinstance(sizes, list) and len(sizes) > 1), default=0)
    return len(parsed) < len(dimensions) or any(isinstance(sizes, Range) for sizes in parsed), listed


def _slider(label: str, key: str, span: Span, start: int | Span) -> int | Span:
    """It stops at round sizes, and at any other within the span that it starts from or that a link gives it."""
    own: set[int] = st.session_state.setdefault(f"stops:{key}", set())
    for sizes in (start, st.session_state.get(key, start)):
        own.update([sizes] if isinstance(sizes, int) else sizes)
    stops = sorted({*round_sizes(span, _STOPS_PER_DOUBLING), *(size for size in own if span[0] <= size <= span[1])})
    if len(stops) == 1:
        st.caption(f"The model takes only {stops[0]:,}.")
        return stops[0]
    return st.select_slider(label, stops, start, "{:,}".format, **lasting(key), label_visibility="collapsed")


def _dimension(name: str, key: str, initial: str, span: Span) -> str | None:
    """None if it comes from the log."""
    sizes = parse_dimension(name, initial)
    low, high = (sizes.low, sizes.high) if isinstance(sizes, Range) else (max(span[0], sizes[0] // 4), sizes[0])
    label = escape(name)
    with st.container(gap="xxsmall"):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.markdown(f"**{label}**", width="stretch")
            kind = st.selectbox(
                f"How {label} varies",
                _KINDS,
                int(isinstance(sizes, Range)),
                **lasting(f"{key}:kind"),
                label_visibility="collapsed",
                width=115,
            )
        if kind == "log":
            return None
        if kind == "typed":
            example = ",".join(map(str, sorted({low, (low + high) // 2, high})))
            return st.text_input("Sizes", example, help=_TYPED_HELP, **lasting(f"{key}:typed"))
        if kind == "fixed":
            chosen = _slider(label, f"{key}:fixed", span, high)
        else:
            chosen = _slider(label, f"{key}:range", span, (low, high))
    if isinstance(chosen, int):
        return str(chosen)
    text = f"{chosen[0]}..{chosen[1]}"
    if kind == "long tail":
        text += ":longtail"
    return text
