"""Which parts of the sidebar act on each view. The others are hidden there, and keep their values."""

import streamlit as st

_ALLOCATOR, _RUN_ON = "allocator_section", "run_on_section"  # their containers' keys
_ANY_OTHER_TAB = ""
# By route and tab, the parts that do not act. None stands for the whole sidebar.
_IDLE: dict[str, dict[str, list[str] | None]] = {
    "oom": {_ANY_OTHER_TAB: None},
    "lessons": {_ANY_OTHER_TAB: None},
    "strides": {_ANY_OTHER_TAB: None, "Copies in the model": [_ALLOCATOR]},
    "fusion": {_ANY_OTHER_TAB: [_ALLOCATOR], "Kernel choice": None},
    "padding": {_ANY_OTHER_TAB: [_ALLOCATOR, _RUN_ON], "Memory and time": [], "Alignment": [_ALLOCATOR]},
    "models": {_ANY_OTHER_TAB: [_ALLOCATOR], "How memory grows": []},
    "plan": {_ANY_OTHER_TAB: [_RUN_ON]},
}


def idle_parts(route: str) -> list[str] | None:
    tabs = _IDLE.get(route, {_ANY_OTHER_TAB: []})
    # A click on a tab has set the session's value, and a link the address's.
    is_same_page = st.session_state.get("scope_route") == route
    st.session_state.scope_route = route
    if not is_same_page:
        # Streamlit would write the last page's tab into the address and take it out again: two more steps for Back.
        st.session_state.pop("view", None)
    tab = st.session_state.get("view") if is_same_page else st.query_params.get("view")
    return tabs.get(tab or _ANY_OTHER_TAB, tabs[_ANY_OTHER_TAB])


def hide(parts: list[str] | None) -> None:
    if parts is None:  # Streamlit would leave an empty sidebar open after a view that had one
        rules = "[data-testid=stSidebar], [data-testid=stExpandSidebarButton] { display: none; }"
        rules = f"@media (min-width: 768px) {{ {rules} }}"  # on a phone it holds the menu
    else:
        rules = "".join(
            f".st-key-{key}, [data-testid=stLayoutWrapper]:has(> .st-key-{key}) {{ display: none; }}" for key in parts
        )
    st.html(f"<style>{rules}</style>")
