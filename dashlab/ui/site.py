"""What surrounds every page."""

import streamlit as st

# Streamlit's spacing suits a tall window. This fits the sentence and its picture on a 1280×720 projector.
# Its animations go too: jobs have their own progress bar, and the processor has better things to do.
_STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 3.8rem 2rem 3rem; }
[data-testid="stMainBlockContainer"] > [data-testid="stVerticalBlock"] { gap: 0.5rem; }
[data-testid="stMainBlockContainer"] h4 { padding: 0 0 0.8rem; font-size: 1.35rem; }
[data-testid="stSidebarHeader"] { height: 2rem; margin-bottom: 0; }
[data-testid="stSidebarUserContent"] > div > [data-testid="stVerticalBlock"] { gap: 0.6rem; }
[data-stale="true"] { transition: opacity 0s 0.5s !important; }
[data-testid="stProgress"] * { transition: none !important; }
[data-testid="stStatusWidgetRunningIcon"], [data-testid="stStatusWidget"]:has(button) { display: none; }
.st-key-warnings [data-testid="stAlertContainer"] { padding-block: 0.35rem; }
.st-key-advice { padding: 0.4rem 0.8rem; }
.st-key-advice pre { padding-block: 0.45rem; }
.st-key-model_loader { padding: 0.5rem 0.8rem; }
.st-key-model_upload section { padding: 0.2rem 0.5rem; min-height: 0; }
.st-key-file-editor textarea { font-family: monospace; white-space: pre; }
.st-key-order_buttons button { padding-inline: 0.55rem; }
.st-key-block_details p { overflow-wrap: anywhere; }
[data-testid="stMarkdownContainer"]:has(> table) { overflow-x: auto; }
@media (max-width: 640px) {
  [data-testid="stMainBlockContainer"] { padding-inline: 1rem; }
  [data-testid="stColumn"]:has([data-testid="stMetric"]):not(:has([data-testid="stColumn"])) { min-width: 28%; }
  [data-testid="stMetricValue"] { font-size: 1.3rem; }
  [class*="st-key-wide-"], div:has(> .st-key-fusion-plan) { overflow-x: auto; }
  [class*="st-key-wide-"] > div, .st-key-fusion-plan { min-width: 640px; }
  [class*="st-key-wide-"]::before { content: "Scroll sideways for the rest."; font-size: 0.8rem; opacity: 0.7; }
  [class*="st-key-wide-"] .draglayer * { pointer-events: none !important; }
  .st-key-fit_controls { flex-wrap: wrap; }
  .st-key-fit_controls > div { min-width: 45%; }
}
</style>"""
# Drawn here, because Streamlit fetches a named icon from another host.
_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">'
    '<path d="M1 2h9v5H1zM1 9h4v5H1z" fill="#0072B2"/><path d="M11 2h4v5h-4zM6 9h9v5H6z" fill="#D55E00"/></svg>'
)


def apply_style() -> None:
    st.set_page_config(page_title="dashlab", page_icon=_ICON, layout="wide")
    st.html(_STYLE)
