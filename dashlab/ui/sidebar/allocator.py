"""Controls for the allocator that a trace is replayed through."""

from dataclasses import replace
from typing import Any

import streamlit as st

from dashlab.allocators.replay import ALLOCATORS
from dashlab.allocators.settings import TORCH_VERSIONS
from dashlab.records.cards import CARDS, parse_capacity
from dashlab.records.placement import DEFAULT_TORCH_VERSION, AllocatorChoice
from dashlab.records.sizes import format_size
from dashlab.records.specs import Open, Record
from dashlab.ui.links.kept import kept

_SETTINGS = [
    "expandable_segments:True",
    "roundup_power2_divisions:2",
    "roundup_power2_divisions:8",
    "max_split_size_mb:128",
]
LEAST_FRACTION = 0.05
_KEPT: dict[str, Any] = {"persist_state": "session"}
_TYPED: dict[str, Any] = _KEPT | {"index": None, "accept_new_options": True}


def allocator_controls(source: Record | Open) -> AllocatorChoice | None:
    """For the sidebar. None for the placement that the run comes with."""
    has_own_placement = isinstance(source, Open) or source.device == "cuda"
    target = source.target if isinstance(source, Record) else ""
    own = AllocatorChoice(capacity_bytes=parse_capacity(target))
    with st.expander("Allocator", key="allocator_section"):
        if has_own_placement and not st.toggle("Replay under other settings", key="replay", **_KEPT):
            return None
        choice = choice_controls("sidebar")
        capacity = capacity_control("sidebar", "Capacity", card_label(target) or "No limit", own.capacity_bytes)
        choice = replace(choice, capacity_bytes=capacity)
    return choice if has_own_placement or choice != own else None


def choice_controls(place: str) -> AllocatorChoice:
    """Everything but the capacity."""
    meanings = "\n".join(f"- **{name}**: {meaning}" for name, meaning in ALLOCATORS.items())
    choice = AllocatorChoice(
        st.selectbox("Allocator", list(ALLOCATORS), key=f"{place}:allocator", help=meanings, **_KEPT)
    )
    if choice.allocator == "caching":
        alloc_conf = st.selectbox(
            "PYTORCH_CUDA_ALLOC_CONF", _SETTINGS, placeholder="Choose, or type any", key=f"{place}:alloc_conf", **_TYPED
        )
        version = st.selectbox(
            "torch version",
            TORCH_VERSIONS,
            TORCH_VERSIONS.index(DEFAULT_TORCH_VERSION),
            key=f"{place}:torch_version",
            help="Versions differ in which of several equal free blocks they take.",
            **_KEPT,
        )
        choice = replace(choice, alloc_conf=alloc_conf or "", torch_version=version)
    every = st.number_input("Empty the cache every N steps", 0, help="0 is never.", key=f"{place}:every", **_KEPT)
    share = "The share of the capacity that the process may reserve."
    fraction = st.number_input(
        "Memory fraction", LEAST_FRACTION, 1.0, 1.0, 0.05, help=share, key=f"{place}:fraction", **_KEPT
    )
    return replace(choice, empty_cache_every=every, memory_fraction=round(fraction, 4))


def card_label(name: str) -> str:
    return f"{name} ({CARDS[name].usable_gib} GiB)" if name in CARDS else name


def capacity_text(capacity_bytes: int | None) -> str:
    """What to type for exactly this capacity."""
    if capacity_bytes is None:
        return "none"
    spellings = [*CARDS, format_size(capacity_bytes).replace(",", "").replace(" ", ""), str(capacity_bytes)]
    return next(text for text in spellings if parse_capacity(text) == capacity_bytes)


def capacity_control(place: str, label: str, placeholder: str, default: int | None = None) -> int | None:
    text = st.selectbox(
        label,
        ["none", *CARDS],
        format_func=card_label,
        placeholder=placeholder,
        help="What PyTorch can use. Type any size, such as `150MiB`. Those of cards are approximate.",
        **_TYPED | ({"key": "sidebar:capacity"} if place == "sidebar" else kept(f"{place}:capacity")),
    )
    return parse_capacity(text) if text else default
