"""No text in any control replaces the page with Streamlit's error."""

import pytest

from dashlab.features.strides.records.chains import RunChain
from dashlab.records.specs import Describe, Record
from tests.support.samples import NET
from tests.support.site import BLANK, QuickJobsOnly, control, open_site, pages_of, type_text, upload

SLIPS = ["32-640", "128 256", "", " ", ",", "0", "-1", "1.5", "1e9", "640..32", "x=", "nan", "max_split_size_mb:", "x."]
TYPOS = [*SLIPS, "9" * 5000, "1," * 20_000, "²", "@", "~nobody/x", "/", "\x00", "[(**<b>$`", "\U0001f600"]


@pytest.fixture
def site(runner, monkeypatch, tmp_path):
    for module in ("dashlab.ui.sidebar.own_model", "dashlab.jobs.validation"):
        monkeypatch.setattr(f"{module}.hub_name", lambda text: "")  # so that no typo is looked up
    quick = QuickJobsOnly(runner, Describe | Record | RunChain)
    return open_site(quick, monkeypatch, tmp_path, {"model": "matmul_relu", "steps": "2"}, BLANK)


def typed_controls(place):
    lists = [box for box in place.selectbox if box.proto.accept_new_options]
    return {widget.key: widget for widget in (*place.text_input, *place.text_area, *lists)}


def try_typos(site, place, tried):
    """In each control of the sidebar or the main part that has not had them yet. `tried` holds labels by key."""
    for key, first in typed_controls(getattr(site, place)).items():
        if key not in tried:
            tried[key], before = first.label, typed_controls(site)[key].value
            for text in TYPOS:
                type_text(site, typed_controls(site)[key], text)
                assert not site.exception, f"{first.label}, {text[:20]!r}: {site.exception[0].message}"
            typed_controls(site)[key].set_value(before).run()


def test_the_sidebar(site):
    tried = {}
    for kind in ("typed", "log"):
        control(site, "How batch varies").set_value(kind).run()
        try_typos(site, "sidebar", tried)
    control(site, "Look at").set_value("a saved run or snapshot").run()
    try_typos(site, "sidebar", tried)
    upload(site.switch_page("pages/models.py").run(), "net.py", NET.encode())
    try_typos(site.switch_page(f"pages/{BLANK}.py").run(), "sidebar", tried)
    assert {"Sizes", "Capacity", "Or the path of a log", "Path on this machine", "Inputs"} <= set(tried.values())


@pytest.mark.thorough
def test_every_view_of_every_page(site, monkeypatch):
    tried = {}
    for file in pages_of(monkeypatch).values():
        site.switch_page(file).run()
        for view in [tab.label for tab in site.tabs] or [""]:
            site.query_params["view"] = site.session_state["view"] = view
            try_typos(site.run(), "main", tried)
    site.switch_page("pages/strides.py").run()
    control(site, "Size of x").set_value("64, 64, 64").run()
    try_typos(site, "main", tried)
    for way in ("Path", "Hugging Face"):
        control(site.switch_page("pages/models.py").run(), "Add your own model").set_value(way).run()
        try_typos(site, "main", tried)
    assert {"Search", "Chain", "Move the window to", "Against", "Shape", "Model name"} <= set(tried.values())
