"""Will this job fit that card, and which change buys the most?"""

import streamlit as st

from dashlab.features.generation.ui import CACHES_TAB, caches_view
from dashlab.features.plan.ui.controls import job_controls
from dashlab.features.plan.ui.view import plan_view
from dashlab.features.sizing.ui.fit import FIT_TAB, fit_view
from dashlab.ui.links.address import open_moved_tab
from dashlab.ui.session.current import current_model

open_moved_tab()
job_controls()
run = current_model()

views = {"What to change": plan_view, FIT_TAB: fit_view, CACHES_TAB: caches_view}
for tab, view in zip(
    st.tabs(list(views), key="view", on_change="rerun", bind="query-params"), views.values(), strict=True
):
    if tab.open:
        with tab:
            view(run)
