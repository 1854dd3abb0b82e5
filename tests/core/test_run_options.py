"""One declaration gives an option its flag, its control and its part of a link."""

import json
import shutil
import subprocess
import sys

import pytest

from dashlab.cli.flags import model_spec
from dashlab.main import build_parser
from dashlab.records.specs import RUN_OPTIONS, Describe
from tests.support.places import ROOT
from tests.support.site import QuickJobsOnly, open_site

NEW_OPTIONS = """\
    trial_rank: int = run_option(0, Offer(help="of the adapters", label="Rank", needs="train"))
    trial_layers: str = run_option("", Offer(help="to adapt", label="Layers", needs="trial_rank", read=str.lower))
"""
TRY_THEM = """
import json
from streamlit.testing.v1 import AppTest
from dashlab.cli.flags import model_spec
from dashlab.main import build_parser
from dashlab.ui.links.query import from_query, to_query
from dashlab.ui.sidebar.run_options import options_state

def sidebar():
    import streamlit as st
    from dashlab.records.specs import Record
    from dashlab.ui.sidebar.run_options import option_controls
    st.session_state.run = option_controls(Record("cnn"))

typed = model_spec(build_parser().parse_args("run cnn --train --trial-rank 8 --trial-layers Q,K".split()))
query = {name: text for name, text in to_query(typed).items() if name != "order"}
linked, _, refused = from_query("cnn", query | {"trial_rank": "16"}, None)
app = AppTest.from_function(sidebar, default_timeout=60).run()
hidden = [control.key for control in app.number_input if "trial" in control.key]
for key, value in options_state(linked).items():
    app.session_state[key] = value
app.run().text_input(key="run:trial_layers").set_value(" V ").run()
runs = [[run.trial_rank, run.trial_layers] for run in (typed, linked, app.session_state.run)]
print(json.dumps([runs, query, refused, hidden, list(from_query("cnn", {"trial_rank": "-1"}, None)[2])]))
"""


def test_two_new_declarations_need_no_other_change(tmp_path):
    shutil.copytree(ROOT / "dashlab", tmp_path / "dashlab")
    specs, before = tmp_path / "dashlab" / "records" / "specs.py", "    checkpoint: bool = run_option("
    specs.write_text(specs.read_text().replace(before, NEW_OPTIONS + before))
    (tmp_path / "try_them.py").write_text(TRY_THEM)
    output = subprocess.check_output([sys.executable, tmp_path / "try_them.py"])
    runs, query, refused, hidden, negative = json.loads(output)
    assert runs == [[8, "q,k"], [16, "q,k"], [16, "v"]]
    assert query == {"model": "cnn", "train": "true", "trial_rank": "8", "trial_layers": "q,k"}
    assert (refused, hidden, negative) == ({}, [], ["trial_rank"])


@pytest.mark.parametrize(
    ("flags", "link"),
    [
        (
            "--train --optimizer SGD --checkpoint --dtype FP16 --autocast float16 --compile auto --no-kernel-caches",
            "train=true optimizer=sgd checkpoint=true dtype=float16 autocast=float16 compile=auto kernel_caches=false",
        ),
        ("--target H100 --device cuda --autocast", "predict=true target=h100 autocast=bfloat16"),
    ],
)
def test_flags_and_a_link_through_the_sidebar_give_the_same_options(runner, monkeypatch, tmp_path, flags, link):
    typed = model_spec(build_parser().parse_args(["run", "transformer", *flags.split()]))
    query = dict(parameter.split("=") for parameter in link.split())
    shown = open_site(QuickJobsOnly(runner, Describe), monkeypatch, tmp_path, query).session_state.spec
    changed = {option.name for option in RUN_OPTIONS if getattr(typed, option.name) != option.default}
    assert {name: getattr(shown, name) for name in changed} == {name: getattr(typed, name) for name in query}


def test_a_flag_without_the_one_that_it_needs_is_pointed_out(capsys):
    model_spec(build_parser().parse_args(["run", "cnn", "--optimizer", "adamw", "--checkpoint"]))
    assert capsys.readouterr().err.splitlines() == [
        "dashlab: --optimizer has no effect without --train.",
        "dashlab: --checkpoint has no effect without --train.",
    ]
