"""The sidebar's controls for a shape stream."""

import streamlit as st

from dashlab.records import limits
from dashlab.records.shapes import DEFAULT_STEPS, ORDERS, Range, ShapeStream, parse_dimension
from dashlab.ui.text import escape

_KINDS = ("fixed", "range", "long tail", "typed")
_TYPED_HELP = "A list such as `8,16,24`, one step each; a size; or a range such as `32..4096` or `32..4096:longtail`."


def shape_controls(model: str, defaults: dict[str, int | None], suggested: dict[str, str]) -> ShapeStream:
    dimensions = {
        name: _dimension(name, f"{model}:shape:{name}", suggested.get(name, str(1 if default is None else default)))
        for name, default in defaults.items()
    }
    order = st.segmented_control(
        "Order",
        ORDERS,
        default="rising",
        required=True,
        key="order",
        persist_state="session",
        size="small",
        help="Every order runs the same shapes. *Given* is as listed or drawn.",
    )
    listed = max((text.strip(" ,").count(",") + 1 for text in dimensions.values() if "," in text), default=0)
    sampled = any(".." in text for text in dimensions.values())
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
        seed = st.number_input("Seed", 0, 2**31, 0, key="seed", persist_state="session")
    return ShapeStream(dimensions, None if listed else steps, order or "given", seed)


def _dimension(name: str, key: str, initial: str) -> str:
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
        if kind == "typed":
            example = ",".join(map(str, sorted({low, (low + high) // 2, high})))
            return st.text_input("Sizes", example, key=f"{key}:typed", help=_TYPED_HELP, persist_state="session")
        # Room to go well past the default. Anything larger can be typed.
        top = max(32, 1 << ((2 if isinstance(sizes, Range) else 8) * high - 1).bit_length())
        chosen = st.slider(
            label,
            min(1, high),
            top,
            high if kind == "fixed" else (min(low, high), high),
            key=f"{key}:{'fixed' if kind == 'fixed' else 'range'}",
            persist_state="session",
            label_visibility="collapsed",
        )
    return str(chosen) if isinstance(chosen, int) else f"{chosen[0]}..{chosen[1]}" + ":longtail" * (kind == "long tail")
