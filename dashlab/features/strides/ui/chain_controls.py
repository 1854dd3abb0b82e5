"""The controls that say which chain the playground runs."""

from typing import get_args

import streamlit as st

from dashlab.features.strides.analysis.presets import PRESETS
from dashlab.features.strides.formats.chain import ALLOWED, parse_chain, parse_sizes
from dashlab.features.strides.records.chains import DTYPES, Chain, MemoryFormat
from dashlab.records.errors import InputError
from dashlab.ui.links.address import refuse_from_link
from dashlab.ui.links.kept import kept
from dashlab.ui.text import escape, for_page

PLAYGROUND = "Playground"  # its tab
_REFUSED = "chain_refused"
_FIRST = next(iter(PRESETS.values()))
_CHAIN_HELP = f"Operations on `x`: {escape(ALLOWED)}. Sizes may use arithmetic, `x.shape` and `x.size(0)`."
_CHAIN_HELP += " `x` holds 0, 1, 2 and so on, in the order of its storage."


def set_chain(chain: Chain) -> None:
    st.session_state.update(_widget_values(chain), chain_window="")


def open_in_playground(chain: Chain) -> None:
    set_chain(chain)
    st.session_state.view = PLAYGROUND


def _widget_values(chain: Chain) -> dict[str, str]:
    return {
        "chain": chain.expression,
        "chain_size": ", ".join(map(str, chain.size)),
        "chain_dtype": chain.dtype,
        "chain_format": chain.memory_format,
    }


def chain_controls() -> Chain | None:
    """None once the reason that it cannot be run has been shown."""
    state = st.session_state
    if state.pop(_REFUSED, False):
        set_chain(_FIRST)
    usual = _widget_values(_FIRST)
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        preset = st.container(width=235)
        size = st.text_input("Size of x", usual["chain_size"], width=120, **kept("chain_size"))
        expression = st.text_input("Chain", usual["chain"], help=_CHAIN_HELP, **kept("chain"))
        with st.popover("Type", help="The data type and memory format of x", key="chain_more"):
            dtype = st.selectbox("Data type", DTYPES, **kept("chain_dtype"))
            memory_format = st.radio("Memory format", get_args(MemoryFormat), **kept("chain_format"))
    # Last, since a link's values reach the state only as their controls are drawn.
    values = {key: state[key] for key in usual}
    state.chain_preset = next((name for name, chain in PRESETS.items() if _widget_values(chain) == values), None)
    preset.selectbox("Preset", PRESETS, None, key="chain_preset", on_change=_take_preset, placeholder="Your own")
    try:
        chain = Chain(expression, parse_sizes(size), dtype, memory_format)
        parse_chain(chain)
    except InputError as error:
        if refuse_from_link(list(values), str(error)):
            state[_REFUSED] = True
            st.rerun()
        st.error(for_page(error))
        return None
    return chain


def _take_preset() -> None:
    if name := st.session_state.chain_preset:
        set_chain(PRESETS[name])
