"""A badge for the settings that differ from the usual ones, which are otherwise out of sight in the sidebar."""

import streamlit as st

from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Record, Replay, RunSpec, source_of
from dashlab.ui.text import escape

_LONGEST = 44  # characters; the tooltip has the rest


def changed_options(run: Record) -> list[str]:
    return [f"{name}={text}" for name, text in run.options.items()]


def changed_settings(spec: RunSpec) -> list[str]:
    source, changes = source_of(spec), []
    if isinstance(source, Record):
        changes += changed_options(source) + _new_among(source.mode_traits(), Record(source.model).mode_traits())
    if isinstance(spec, Replay | Record) and spec.choice:
        changes += changed_allocator(spec.choice)
    return changes


def changed_allocator(choice: AllocatorChoice) -> list[str]:
    return _new_among(choice.traits(with_version=False), AllocatorChoice().traits(with_version=False))


def _new_among(traits: list[str], usual: list[str]) -> list[str]:
    return [trait for trait in traits if trait not in usual]


def changes_badge(changes: list[str]) -> None:
    if text := ", ".join(changes):
        shown = text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
        st.badge(escape(shown), color="violet", icon=":material/tune:", help=f"Set in the sidebar: {escape(text)}.")
