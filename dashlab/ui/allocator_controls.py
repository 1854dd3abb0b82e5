"""The sidebar's controls for the allocator that a trace is replayed through."""

from typing import Any

import streamlit as st

from dashlab.allocators.replay import ALLOCATORS
from dashlab.allocators.settings import TORCH_VERSIONS
from dashlab.records.placement import DEFAULT_TORCH_VERSION, AllocatorChoice
from dashlab.records.sizes import parse_capacity

_SETTINGS = [
    "expandable_segments:True",
    "roundup_power2_divisions:2",
    "roundup_power2_divisions:8",
    "max_split_size_mb:128",
]
_CAPACITIES = [f"{size}GiB" for size in (8, 12, 16, 24, 40, 48, 80)]


def allocator_controls(has_own_placement: bool) -> AllocatorChoice | None:
    """None for the placement that the run comes with."""
    with st.expander("Allocator"):
        if has_own_placement and not st.toggle("Replay under other settings", key="replay", persist_state="session"):
            return None
        meanings = "\n".join(f"- **{name}**: {meaning}" for name, meaning in ALLOCATORS.items())
        allocator = st.selectbox("Allocator", list(ALLOCATORS), key="allocator", help=meanings, persist_state="session")
        typed: dict[str, Any] = {"index": None, "accept_new_options": True, "persist_state": "session"}
        alloc_conf, version = "", DEFAULT_TORCH_VERSION
        if allocator == "caching":
            alloc_conf = (
                st.selectbox(
                    "PYTORCH_CUDA_ALLOC_CONF", _SETTINGS, placeholder="Choose, or type any", key="alloc_conf", **typed
                )
                or ""
            )
            version = st.selectbox(
                "torch version",
                TORCH_VERSIONS,
                TORCH_VERSIONS.index(version),
                key="torch_version",
                persist_state="session",
                help="Versions differ in which of several equal free blocks they take.",
            )
        capacity = st.selectbox(
            "Capacity", _CAPACITIES, placeholder="No limit; or type a size", key="capacity", **typed
        )
    choice = AllocatorChoice(allocator, alloc_conf, parse_capacity(capacity or ""), version)
    return choice if has_own_placement or choice != AllocatorChoice() else None
