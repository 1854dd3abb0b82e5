"""Which KV cache to use, how each one's memory goes over the tokens, and how many requests fit at once."""

import pandas as pd
import streamlit as st

from dashlab.features.generation.analysis import sentences
from dashlab.features.generation.analysis.jobs import generating
from dashlab.features.generation.charts import token_curves
from dashlab.features.generation.records import (
    USUAL_BLOCK_TOKENS,
    CacheComparison,
    CompareCaches,
    CountRequests,
    RequestsAtOnce,
)
from dashlab.records.errors import InputError
from dashlab.records.specs import Record, Replay, source_of
from dashlab.ui.charts import show_chart
from dashlab.ui.links.kept import kept
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.sidebar.source import chosen_spec
from dashlab.ui.sidebar.well_known import choose_well_known
from dashlab.ui.tables import show_table
from dashlab.ui.text import escape, for_page, headline_markdown, stored_for_page

CACHES_TAB = "KV cache"
_NOT_GENERATING = (
    "A KV cache belongs to generation. Choose a language model, such as the built-in decoder or a Hugging Face "
    "model, and set the task to generation."
)
_EXAMPLE = "llama-3.1-8b"
_LARGEST_BLOCK = 4096


def caches_view(run: Record) -> None:
    if not run.generate:
        st.markdown(headline_markdown(_NOT_GENERATING), anchors=False)
        about = f"{_EXAMPLE} in bfloat16, with 8 prompts of 1,024 tokens and 512 new ones, on an rtx-4090."
        st.button("Show an example", on_click=_choose_example, help=about, type="primary")
        return
    try:
        run = _as_in_the_sidebar(run)
    except InputError as error:
        st.error(for_page(error))
        return
    if (found := wait_for("caches", CompareCaches(run))) is None:
        return
    _show_comparison(found)
    figures, words = st.columns([4, 3])
    table = figures.empty()
    _show_figures(table, found, None)
    with words:
        answer = st.container(gap="xsmall")
        block_tokens = st.number_input(
            "Tokens in a block of the paged cache", 1, _LARGEST_BLOCK, USUAL_BLOCK_TOKENS, **kept("caches:block")
        )
    with answer:
        if at_once := wait_for("requests_at_once", CountRequests(run, block_tokens)):
            st.markdown(f"**{escape(sentences.at_once_sentence(at_once))}**")
            st.markdown(escape(sentences.paged_sentence(at_once)))
    if at_once:
        _show_figures(table, found, at_once)
    for warning in filter(None, [sentences.retries_sentence(found), *found.warnings]):
        st.warning(stored_for_page(warning))
    if at_once and at_once.assumptions:
        st.markdown("**Assumed**\n" + "".join(f"\n- {escape(sentence)}" for sentence in at_once.assumptions))


def _choose_example() -> None:
    sizes = {"batch": 8, "seq": 1024, "new_tokens": 512}
    choose_well_known(Record(_EXAMPLE, generate=True, dtype="bfloat16", target="rtx-4090"), sizes)


def _as_in_the_sidebar(run: Record) -> Record:
    """With every row of its log, of which a page is given only a sample, and with its allocator."""
    spec = chosen_spec()
    whole = source if spec and isinstance(source := source_of(spec), Record) else run
    return generating(whole, spec.choice if isinstance(spec, Replay) and spec.of == whole else whole.placed_under)


def _show_comparison(found: CacheComparison) -> None:
    st.markdown(headline_markdown(sentences.decision(found)), anchors=False)
    with st.container(horizontal=True, gap="xsmall"):
        st.badge(escape(", ".join(found.traits)), color="gray", help="As set in the sidebar.")
        left_out = "The CUDA context and some kernels' scratch space are left out."
        st.badge(f"Requests predicted for {found.target or 'an Ampere card'}", color="orange", help=left_out)
        st.badge("Placement replayed", color="blue")
    show_chart(token_curves(found), "cache_curves", "Allocated and reserved memory over the new tokens, by cache")


def _show_figures(
    place: st.delta_generator.DeltaGenerator, found: CacheComparison, at_once: RequestsAtOnce | None
) -> None:
    with place.container():
        frame = pd.DataFrame(sentences.rows(found, at_once), columns=sentences.TITLES)
        show_table(frame, "caches" if at_once else "caches_so_far")
