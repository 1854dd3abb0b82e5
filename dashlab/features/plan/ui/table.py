"""The table of changes. Each row is a button, which a data frame's rows cannot be."""

from collections.abc import Callable

import streamlit as st

from dashlab.features.plan.analysis import sentences
from dashlab.features.plan.records import Edit, JobPlan
from dashlab.records.sizes import format_beside_card
from dashlab.ui.text import escape

_WIDTHS = [30, 7, 11, 11, 41]
# A row's button is stretched over the whole row.
_STYLE = """<style>
[class*="st-key-plan_row_"] { position: relative; border-top: 1px solid #80848c40; padding: 0.2rem 0.4rem; }
[class*="st-key-plan_row_"]:hover, [class*="st-key-plan_row_applied"] { background: #3a82c41f; }
[class*="st-key-plan_row_"] div:has(button), [class*="st-key-plan_row_"] button { position: static; }
[class*="st-key-plan_row_"] button { min-height: 0; }
[class*="st-key-plan_row_"] button * { text-align: left; justify-content: flex-start; white-space: normal; }
[class*="st-key-plan_row_"] button::after { content: ""; position: absolute; inset: 0; z-index: 1; }
[class*="st-key-plan_row_"] p, .st-key-plan_titles p { font-size: 0.9rem; }
[class*="st-key-plan_row_"] [data-testid="stMarkdownContainer"] { margin-bottom: 0; }
[class*="st-key-plan_row_"] p { margin-bottom: 0; }
.st-key-plan_titles { padding: 0 0.4rem 0.3rem; }
@media (max-width: 640px) {
  .st-key-plan_table [data-testid="stColumn"]:not(:first-child):not(:last-child) { min-width: 28%; }
}
</style>"""


def options_table(plan: JobPlan, applied: Edit, on_click: Callable[[Edit], None]) -> None:
    if not plan.options:
        return
    st.html(_STYLE)
    rows = [
        (option.change, option.fits, option.needs_bytes, sentences.saving(option), sentences.cost(option), option.edit)
        for option in plan.options
    ]
    rows.insert(0, ("Leave the job as it is", plan.fits, plan.needs_bytes, "", "", Edit()))
    with st.container(gap=None, key="plan_table"):
        titles = ["Change (click to apply it)", "Fits", "Needs", "Saves", "Cost"]
        for column, title in zip(st.container(key="plan_titles").columns(_WIDTHS, gap="xsmall"), titles, strict=True):
            column.markdown(f"**{title}**")
        for index, (change, fits, needs_bytes, saving, cost, edit) in enumerate(rows):
            row = st.container(key="plan_row_applied" if edit == applied else f"plan_row_{index}")
            first, *others = row.columns(_WIDTHS, gap="xsmall", vertical_alignment="center")
            first.button(escape(change), key=f"plan:{change}", type="tertiary", on_click=on_click, args=[edit])
            cells = [
                ":green-badge[yes]" if fits else ":red-badge[no]",
                format_beside_card(needs_bytes),
                saving,
                escape(cost),
            ]
            for column, text in zip(others, cells, strict=True):
                column.markdown(text)
