"""Controls whose values outlast a change of page, and a reload."""

from typing import Any

import streamlit as st

from dashlab.ui.session.belongings import belongings

OF_A_FILE = "file-"  # begins the keys of controls that belong to one of the visitor's files
_KEYS = "lasting_keys"


def lasting(key: str) -> dict[str, Any]:
    """Arguments for a widget."""
    return {"key": lasting_key(key), "persist_state": "session"}


def lasting_key(key: str) -> str:
    """For a value that no widget holds."""
    st.session_state.setdefault(_KEYS, set()).add(key)
    return key


def mirror(key: str, value: object) -> None:
    """For a control that shows another's value. Setting it on every run would undo a choice that is under way."""
    if st.session_state.get(key) != value:
        st.session_state[key] = value


def save_values() -> dict[str, object]:
    values = {key: st.session_state[key] for key in st.session_state.get(_KEYS, ()) if key in st.session_state}
    belongings().values |= values
    return values


def restore_values(values: dict[str, object]) -> None:
    """Before the controls are drawn."""
    st.session_state.update(values)
    st.session_state.setdefault(_KEYS, set()).update(values)


def restore_values_of_files() -> None:
    """All that a new tab takes over, since its link must show what it shows for anybody else."""
    restore_values({key: value for key, value in belongings().values.items() if key.startswith(OF_A_FILE)})
