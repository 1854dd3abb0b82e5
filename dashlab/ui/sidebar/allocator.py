"""Controls for the allocator that a trace is replayed through."""

from dataclasses import replace
from typing import Any

import streamlit as st

from dashlab.allocators.replay import ALLOCATORS
from dashlab.allocators.settings import TORCH_VERSIONS
from dashlab.jobs.job import Job
from dashlab.records.cards import CARDS, parse_capacity
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.sizes import format_size
from dashlab.records.specs import Open, Record, RunScript
from dashlab.ui.links.kept import kept
from dashlab.ui.session.lasting import lasting
from dashlab.ui.session.waiting import wait_and_read

_SETTINGS = [
    "expandable_segments:True",
    "roundup_power2_divisions:2",
    "roundup_power2_divisions:8",
    "max_split_size_mb:128",
]
_DEFAULTS = "default settings"
CAPACITY = "sidebar:capacity"  # the key of a model's
LEAST_FRACTION = 0.05
_TYPED: dict[str, Any] = {"index": None, "accept_new_options": True}


def allocator_controls(source: Record | RunScript | Open, place: str) -> AllocatorChoice | None:
    """For the sidebar. None for the placement that the run comes with. `place` begins the controls' keys."""
    with st.expander("Allocator", key="allocator_section"):
        if isinstance(source, Record) and source.device != "cuda":
            start = AllocatorChoice(capacity_bytes=parse_capacity(source.target))
            choice = _all_controls(place, start, card_label(source.target))
            return choice if choice != start else None
        if not st.toggle("Replay under other settings", **lasting(f"{place}:replay")):
            return None
        own = wait_and_read("own_choice", source, _read_own_choice)
        return _all_controls(place, own) if own else None


def _read_own_choice(job: Job[Run]) -> AllocatorChoice:
    return job.result().own_choice


def _all_controls(place: str, start: AllocatorChoice, card: str = "") -> AllocatorChoice:
    choice, limit = choice_controls(place, start), start.capacity_bytes
    placeholder = card or ("No limit" if limit is None else f"Its own: {format_size(limit)}")
    return replace(choice, capacity_bytes=capacity_control(place, "Capacity", placeholder, limit))


def choice_controls(place: str, start: AllocatorChoice) -> AllocatorChoice:
    """Everything but the capacity. Until a control is changed, the result is `start`."""
    meanings = "\n".join(f"- **{name}**: {meaning}" for name, meaning in ALLOCATORS.items())
    names, keys = list(ALLOCATORS), control_keys(place, start)
    allocator = st.selectbox(
        "Allocator", names, names.index(start.allocator), help=meanings, **lasting(keys["allocator"])
    )
    choice = replace(start, allocator=allocator, alloc_conf="")
    if allocator == "caching":
        alloc_conf = st.selectbox(
            "PYTORCH_CUDA_ALLOC_CONF",
            list(dict.fromkeys([start.alloc_conf, _DEFAULTS, *_SETTINGS])) if start.alloc_conf else _SETTINGS,
            placeholder=start.alloc_conf or "Choose, or type any",
            help="What you choose replaces the whole string.",
            **lasting(keys["alloc_conf"]),
            **_TYPED,
        )
        version = st.selectbox(
            "torch version",
            TORCH_VERSIONS,
            TORCH_VERSIONS.index(start.torch_version),
            help="Versions differ in which of several equal free blocks they take.",
            **lasting(keys["torch_version"]),
        )
        alloc_conf = "" if alloc_conf == _DEFAULTS else alloc_conf or start.alloc_conf
        choice = replace(choice, alloc_conf=alloc_conf, torch_version=version)
    every = st.number_input(
        "Empty the cache every N steps",
        0,
        value=start.empty_cache_every,
        help="0 is never.",
        **lasting(keys["empty_cache_every"]),
    )
    fraction = st.number_input(
        "Memory fraction",
        min(LEAST_FRACTION, start.memory_fraction),
        1.0,
        float(start.memory_fraction),
        0.05,
        help="The share of the capacity that the process may reserve.",
        **lasting(keys["memory_fraction"]),
    )
    if fraction != start.memory_fraction:
        fraction = round(fraction, 4)  # the buttons add up floats
    return replace(choice, empty_cache_every=every, memory_fraction=fraction)


def control_keys(place: str, start: AllocatorChoice) -> dict[str, str]:
    """By field. A control that starts from another value is another control, or it would keep the old one."""
    return {name: f"{place}:{name}:{value}" for name, value in vars(start).items()}


def card_label(name: str) -> str:
    return f"{name} ({CARDS[name].usable_gib} GiB of {CARDS[name].sold_as_gb})" if name in CARDS else name


def capacity_text(capacity_bytes: int | None, run: Record) -> str:
    """What to type for exactly this capacity. A card's name would also set a prediction's card, if it has none."""
    if capacity_bytes is None:
        return "none"
    cards = [] if run.predict and not run.target else list(CARDS)
    spellings = [*cards, format_size(capacity_bytes).replace(",", "").replace(" ", ""), str(capacity_bytes)]
    return next(text for text in spellings if parse_capacity(text) == capacity_bytes)


def capacity_control(place: str, label: str, placeholder: str, default: int | None = None) -> int | None:
    text = st.selectbox(
        label,
        ["none", *CARDS],
        format_func=card_label,
        placeholder=placeholder,
        help="What PyTorch can use. Type any size, such as `150MiB`. A card's capacity is approximate.",
        **_TYPED | (lasting(CAPACITY) if place == "sidebar" else kept(f"{place}:capacity")),
    )
    return parse_capacity(text) if text else default
