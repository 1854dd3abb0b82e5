"""The sidebar's controls for a shape stream."""

from dataclasses import replace
from typing import NamedTuple, cast

import streamlit as st

from dashlab.analysis.logged_stream import truncated, with_logs
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.lengths import LONGEST
from dashlab.records.shapes import DEFAULT_STEPS, ORDERS, Order, Range, ShapeStream, is_log, parse_dimension
from dashlab.ui.sidebar.log import OpenLog, current_log, log_path_input, log_uploader
from dashlab.ui.text import escape

_KINDS = ("fixed", "range", "long tail", "typed", "log")
_TYPED_HELP = "A list such as `8,16,24`, one step each; a size; or a range such as `32..4096` or `32..4096:longtail`."
LARGEST_SEED = 2**31
_SHOWN, _LOAN, _CUT = "shapes_shown", "shapes_lent", "log_cut"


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


def stream_from_log(columns: dict[str, str], longest: int | None) -> None:
    """Sets the controls so that each dimension takes its column of the visitor's log."""
    if (shown := st.session_state.get(_SHOWN)) and (log := current_log()):
        st.session_state.pop(_LOAN, None)
        st.session_state[_CUT] = longest
        for name, column in columns.items():
            st.session_state[f"{shown[0]}:shape:{name}:kind"] = "log"
            st.session_state[f"{shown[0]}:shape:{name}:column:{log.key}"] = column


def shape_controls(model: str, defaults: dict[str, int | None], suggested: dict[str, str]) -> ShapeStream:
    loan: _Loan | None = st.session_state.get(_LOAN)
    if loan and loan.model == model and set(loan.lent.dimensions) == set(defaults):
        st.info(f"The shapes are the batches of the padding policy “{loan.name}”.")
        st.button("Back to my own shapes", on_click=st.session_state.pop, args=[_LOAN])
        return loan.lent
    stream = _stream_controls(model, defaults, suggested)
    st.session_state[_SHOWN] = model, stream
    return stream


def _stream_controls(model: str, defaults: dict[str, int | None], suggested: dict[str, str]) -> ShapeStream:
    initial = {name: suggested.get(name, str(1 if default is None else default)) for name, default in defaults.items()}
    chosen = {name: _dimension(name, f"{model}:shape:{name}", text) for name, text in initial.items()}
    logged = [name for name, text in chosen.items() if text is None]
    log, columns, longest = _log_controls(model, logged) if logged else (None, {}, None)
    dimensions = {name: initial[name] if text is None else text for name, text in chosen.items()}
    if log:
        dimensions |= {name: f"@{log.file.name}:{column}" for name, column in columns.items()}
    with st.container(key="order" if log else "own_order"):  # the style that fits its buttons in goes by this key
        order = st.segmented_control(
            "Order",
            ORDERS,
            default="given" if log else "rising",
            required=True,
            key="order_of_log" if log else "order",
            persist_state="session",
            size="small",
            help="Every order runs the same shapes. *Given* is as listed, drawn or logged.",
        )
    sampled, listed = _variation(dimensions)
    if listed and order != "given":
        st.caption(f"Your list runs in {order} order. Choose *given* to run it as typed.")
    with st.container(horizontal=True, wrap=False):
        steps = st.number_input(
            "Steps",
            1,
            limits.STEPS.value,
            min(listed, limits.STEPS.value) or (DEFAULT_STEPS if sampled else 1),
            key=f"steps:{sampled}:{listed}",
            persist_state="session",
            disabled=bool(listed),
            help="A step is one call of the model at one shape. A list takes one step for each size.",
        )
        seed = st.number_input("Seed", 0, LARGEST_SEED, 0, key="seed", persist_state="session")
    stream = ShapeStream(dimensions, None if listed else steps, cast(Order, order or "given"), seed)
    if not log:
        return stream
    stream = with_logs(stream, [(logged, truncated(log.read(tuple(columns.values())), longest))])
    for note in stream.notes:  # here rather than among the run's warnings, which would crowd every page
        st.caption(escape(note))
    return replace(stream, steps=len(stream.logged[logged[0]]), notes=[])


def stream_state(model: str, stream: ShapeStream, initial: dict[str, str]) -> dict[str, object]:
    """The values with which the controls describe this stream."""
    dimensions = stream.dimensions
    if stream.steps and (listed := _variation(dimensions)[1]) and stream.steps != listed:  # a list takes no step count
        given = replace(stream, order="given").shapes()
        dimensions = {name: ",".join(str(shape[name]) for shape in given) for name in dimensions}
    sampled, listed = _variation(dimensions)
    state: dict[str, object] = {_LOAN: None, "order": stream.order, "seed": stream.seed}
    state[f"steps:{sampled}:{listed}"] = len(stream.shapes())
    for name, text in dimensions.items():
        key, sizes, top = f"{model}:shape:{name}", parse_dimension(name, text), _slider_top(name, initial[name])
        if isinstance(sizes, Range) and sizes.low >= 1 and sizes.high <= top:
            state |= {
                f"{key}:kind": "long tail" if sizes.longtail else "range",
                f"{key}:range": (sizes.low, sizes.high),
            }
        elif isinstance(sizes, list) and len(sizes) == 1 and 1 <= sizes[0] <= top:
            state |= {f"{key}:kind": "fixed", f"{key}:fixed": sizes[0]}
        else:
            state |= {f"{key}:kind": "typed", f"{key}:typed": text}
    return state


def _variation(dimensions: dict[str, str]) -> tuple[bool, int]:
    """Whether any sizes are sampled, and the length of the longest list."""
    lists = [text for text in dimensions.values() if "," in text and not is_log(text)]
    listed = max((text.strip(" ,").count(",") + 1 for text in lists), default=0)
    return any(is_log(text) or ".." in text for text in dimensions.values()), listed


def _slider_top(name: str, initial: str) -> int:
    """Room to go well past the default. Anything larger can be typed."""
    sizes = parse_dimension(name, initial)
    room = 2 * sizes.high if isinstance(sizes, Range) else 8 * sizes[0]
    return max(32, 1 << (room - 1).bit_length())


def _log_controls(model: str, names: list[str]) -> tuple[OpenLog | None, dict[str, str], int | None]:
    """Until there is a log that can be read, the dimensions keep the sizes that they started with."""
    place = st.container()
    try:
        log = current_log()
    except InputError as error:
        st.error(escape(str(error)))
        log = None
    with place.expander(escape(log.file.name), icon=":material/description:") if log else place:
        log_uploader("sidebar", "Another log" if log else "Log of lengths")
        log_path_input("sidebar")
    if not log:
        st.caption("Until there is a log, the sizes are the model's usual ones.")
        return None, {}, None
    numeric, columns = log.file.layout.numeric, {}
    for name in names:
        usual = next((column for column in numeric if name.lower() in column.lower()), None)
        columns[name] = st.selectbox(
            escape(f"Column for {name}"),
            numeric,
            numeric.index(usual or (log.file.layout.likely() or numeric)[0]),
            key=f"{model}:shape:{name}:column:{log.key}",
            persist_state="session",
        )
    longest = st.number_input("Cut at", 1, LONGEST, None, placeholder="no limit", key=_CUT, persist_state="session")
    return log, columns, longest


def _dimension(name: str, key: str, initial: str) -> str | None:
    """None if it comes from the log."""
    sizes = parse_dimension(name, initial)
    low, high = (sizes.low, sizes.high) if isinstance(sizes, Range) else (max(1, sizes[0] // 4), sizes[0])
    label = escape(name)
    with st.container(gap="xxsmall"):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.markdown(f"**{label}**", width="stretch")
            kind = st.selectbox(
                f"How {label} varies",
                _KINDS,
                int(isinstance(sizes, Range)),
                key=f"{key}:kind",
                persist_state="session",
                label_visibility="collapsed",
                width=115,
            )
        if kind == "log":
            return None
        if kind == "typed":
            example = ",".join(map(str, sorted({low, (low + high) // 2, high})))
            return st.text_input("Sizes", example, key=f"{key}:typed", help=_TYPED_HELP, persist_state="session")
        chosen = st.slider(
            label,
            min(1, high),
            _slider_top(name, initial),
            high if kind == "fixed" else (min(low, high), high),
            key=f"{key}:{'fixed' if kind == 'fixed' else 'range'}",
            persist_state="session",
            label_visibility="collapsed",
        )
    if isinstance(chosen, int):
        return str(chosen)
    text = f"{chosen[0]}..{chosen[1]}"
    if kind == "long tail":
        text += ":longtail"
    return text
