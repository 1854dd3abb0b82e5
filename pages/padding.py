"""What does padding cost and save, and which buckets suit my traffic?"""

import streamlit as st

from dashlab.features.padding.ui.alignment import alignment_view
from dashlab.features.padding.ui.controls import padding_controls
from dashlab.features.padding.ui.memory import memory_view
from dashlab.features.padding.ui.waste import batches_view, planner_view, policies_view
from dashlab.records.errors import InputError
from dashlab.ui.text import for_page

VIEWS = {
    "Policies": policies_view,
    "Batches": batches_view,
    "Best buckets": planner_view,
    "Memory and time": memory_view,
}

# The uploader is made as low as the controls beside it, so that the picture fits a 1280×720 screen.
st.html("""<style>
.st-key-padding_upload section { padding: 0; min-height: 0; border: none; background: none; }
.st-key-padding_upload section :is(span, div):has(> button), .st-key-padding_upload section button { width: 100%; }
.st-key-padding_upload [data-testid="stFileUploaderDropzoneInstructions"] { display: none; }
</style>""")
header = st.container(key="padding_header", gap="xsmall")
*tabs, alignment = st.tabs([*VIEWS, "Alignment"], key="view", on_change="rerun", bind="query-params")
try:
    for tab, view in zip(tabs, VIEWS.values(), strict=True):
        if tab.open:
            with tab, st.container(gap="xsmall"):
                if choice := padding_controls():
                    view(choice, header)
    if alignment.open:
        with alignment, st.container(gap="xsmall"):
            alignment_view(header)
except InputError as error:
    st.error(for_page(error))
