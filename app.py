"""Navigation. Start it with `dashlab`, or with `streamlit run app.py`."""

from contextlib import suppress

import streamlit as st
from starlette.middleware import Middleware

from dashlab.server.lifespan import lifespan
from dashlab.ui.links.address import carry_link, follow_link, keep_link, link_notices, write_link
from dashlab.ui.session.access import require_join_code
from dashlab.ui.session.behind import forget_jobs_behind, start_jobs_behind
from dashlab.ui.session.browser import GiveCookie
from dashlab.ui.session.errors import repeat_sidebar_errors
from dashlab.ui.session.page_end import EndOfPage
from dashlab.ui.sidebar.scope import hide, idle_parts
from dashlab.ui.sidebar.source import chosen_spec, draw_sidebar, keep_sidebar_closed
from dashlab.ui.site import apply_style


def main() -> None:
    apply_style()
    carry_link()
    page = st.navigation(
        {
            "": [st.Page("pages/overview.py", title="Overview", default=True)],
            "Find the cause": [
                st.Page("pages/oom.py", title="Out of memory"),
                st.Page("pages/what_if.py", title="What if", url_path="what-if"),
                st.Page("pages/blocks.py", title="Blocks"),
                st.Page("pages/fragmentation.py", title="Fragmentation"),
            ],
            "Will it fit?": [
                st.Page("pages/plan.py", title="Plan"),
                st.Page("pages/models.py", title="Your model"),
                st.Page("pages/padding.py", title="Padding"),
            ],
            "Learn": [
                st.Page("pages/lessons.py", title="Lessons"),
                st.Page("pages/strides.py", title="Strides"),
                st.Page("pages/fusion.py", title="Fusion"),
            ],
        },
        position="top",
    )
    require_join_code()
    forget_jobs_behind()
    idle = idle_parts(page.url_path)
    hide(idle)
    # Always one place, or the controls below would be drawn afresh after a link.
    with st.empty() if idle is None else st.sidebar.empty():
        follow_link()
    if idle is None:
        keep_sidebar_closed()
        keep_link()
    else:
        draw_sidebar()
        write_link(chosen_spec(), page_shows_log=page.url_path == "padding")
    repeat_sidebar_errors()
    with suppress(EndOfPage), link_notices():
        page.run()
    start_jobs_behind()


# A callable, because with a plain script a deep link as the first request runs its page without this file.
app = st.App(main, lifespan=lifespan, middleware=[Middleware(GiveCookie)])
