"""Ends a page early, in place of `st.stop`.

After `st.stop`, Streamlit keeps the fragments of the run before. If the browser's request for one is already on its
way, the fragment is drawn at a place that the page no longer has, and the whole window goes blank.
"""


class EndOfPage(Exception):
    """Raise it outside fragments, once the page has said why it has no more to show. `app.py` catches it."""
