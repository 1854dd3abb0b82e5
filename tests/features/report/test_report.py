"""The report and CSV, read back as their recipient would."""

import base64
import json
import re
from html.parser import HTMLParser

import pandas as pd
import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.features.report.content.page import report_html
from dashlab.features.report.content.replays import run_replays
from dashlab.formats.run_writer import save_run
from dashlab.records.errors import CancelledError
from dashlab.records.sizes import MIB
from dashlab.records.specs import Open
from dashlab.tables.csv_file import csv_bytes
from tests.support.builders import one_a_step, run_of
from tests.support.odd_names import FORMULA, LINK, TAG, oddly_named_run, rows_of
from tests.support.places import DATA


class Reader(HTMLParser):
    """What a report shows without its scripts."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.tables, self.pieces = [], [], {}, []
        self.feed(html.decode())
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append(tag)
        self.addresses += [attributes[name] for name in ("href", "src") if name in attributes]
        if "download" in attributes:
            self.tables[attributes["download"]] = rows_of(base64.b64decode(attributes["href"].partition(",")[2]))

    def handle_data(self, data):
        if self.cdata_elem is None:
            self.pieces.append(data)


@pytest.fixture
def rising(tmp_path):
    """Ten tensors of 20 to 200 MiB, one at a time: each outgrows the cache, so their sum is reserved."""
    save_run(run_of(one_a_step(range(20, 201, 20))), tmp_path / "rising.dashlab")
    return tmp_path / "rising.dashlab"


@pytest.fixture
def report(cli, tmp_path):
    def write(*arguments):
        output = tmp_path / "report.html"
        status, printed, errors = cli("report", *arguments, "-o", output, "--json")
        assert (status, errors, json.loads(printed)["output"]) == (0, "", str(output))
        return json.loads(printed), Reader(output.read_bytes())

    return write


def test_a_report_has_the_figures_their_origin_and_advice_and_refers_to_nothing_outside(report, rising):
    summary, page = report(rising)
    assert (summary["peak_reserved_bytes"], summary["warnings"]) == (1100 * MIB, [])
    assert "Peak requested 200 MiB Peak reserved 1,100 MiB" in page.text
    assert "Requests measured on CPU Placement replayed" in page.text
    assert "export PYTORCH_CUDA_ALLOC_CONF='expandable_segments:True'" in page.text
    taken = [float(row["Taken (MiB)"]) for row in page.tables["the-largest-driver-calls.csv"]]
    assert taken == list(range(200, 0, -20))
    assert [address for address in page.addresses if not address.startswith(("#", "data:"))] == []


def test_replay_flags_change_what_is_reported(report, rising):
    summary, page = report(rising, "--capacity", "190MiB")
    assert summary["ooms"] == 1
    assert "a request for 200 MiB failed" in page.text
    assert "Replayed with a capacity of 190 MiB" in page.text


def test_a_real_failure_is_reported_with_its_recorded_figures_and_no_folder_names(report, shared):
    summary, page = report(shared / "snapshots/llama8b-fsdp-oom.pickle")
    assert "Requests measured on CUDA Placement recorded" in page.text
    assert "The request for 4,008 MiB, and its stack" in page.text
    assert "loss.py:21" in page.text
    assert " torchtitan/models/llama3/model/model.py" in page.text  # a library's line starts at its package
    paths = set(re.findall(r"\S*/\S+\.py", page.text)) - {"errors/__init__.py"}  # a package of torch's launcher
    assert {path.partition("/")[0] for path in paths} == {"torchtitan"}
    assert "-packages" not in page.text
    by_category = sum(float(row["Requested (MiB)"]) for row in page.tables["by-category.csv"])
    assert by_category * MIB == summary["peak_requested_bytes"]


@pytest.mark.parametrize("name", ["nohistory-legacy-oom", "nohistory-empty"])
def test_without_a_history_no_peak_or_replay_is_claimed(report, shared, name):
    _, page = report(shared / f"snapshots/{name}.pickle")
    assert "no history" in page.text
    assert not re.search("Peak reserved|Memory over time|Other settings|In replay", page.text)


def test_odd_names_stay_text_in_a_report_and_its_csv(report, tmp_path):
    save_run(oddly_named_run(), tmp_path / "odd.dashlab")
    _, page = report(tmp_path / "odd.dashlab")
    assert f"Module Requested Blocks Mostly {TAG} 4.00 MiB 1 activations {LINK} 3.00 MiB" in page.text
    assert not {"img", "b"} & set(page.tags)
    assert [row["Module"] for row in page.tables["by-module.csv"]] == [TAG, LINK, f"'{FORMULA}"]


def test_bad_input_is_refused_and_the_last_report_is_kept(cli, rising, tmp_path):
    kept = tmp_path / "kept.html"
    kept.write_text("kept")
    for arguments, cause in [
        ([DATA / "encoder.py", "-o", kept], "encoder.py"),
        ([rising, "-o", kept, "--alloc-conf", "nonsense:1"], "nonsense"),
        ([rising, "-o", rising], "Will not overwrite"),
        ([rising, "-o", tmp_path / "absent/report.html"], "no folder"),
        ([rising], "--output"),
    ]:
        status, printed, errors = cli("report", *arguments)
        assert (status, printed, kept.read_text()) == (2, "", "kept")
        assert cause in errors


def test_a_report_whose_replays_are_cancelled_has_the_rest(tmp_path):
    def cancel(spec):
        raise CancelledError("Cancelled.")

    analysed, path = AnalysedRun(run_of(one_a_step([20, 40]))), tmp_path / "never-cached.dashlab"
    save_run(analysed.run, path)
    replays = run_replays(analysed, Open(str(path), path.name), cancel)
    page = Reader(report_html(analysed, replays))
    assert "The report has no advice. Cancelled." in page.text
    assert "Peak reserved 60 MiB" in page.text


@pytest.mark.parametrize("name", [FORMULA, "+1", "-1+1", "@A1", " =1", "\t=1", "\r=1", "\n=1", "\uff1d1"])
def test_a_formula_is_marked_as_text_in_cells_and_headers(name):
    assert rows_of(csv_bytes(pd.DataFrame({name: [name]}), {})) == [{f"'{name}": f"'{name}"}]


def test_other_cells_come_back_as_they_were():
    frame = pd.DataFrame({"Name": ['a",=1\n=2', "é × 1-1"], "Change": [-1 / 3, None], "Count": [2**60 + 1, -2]})
    assert rows_of(csv_bytes(frame, {"Change": "MiB"})) == [
        {"Name": 'a",=1\n=2', "Change (MiB)": repr(-1 / 3), "Count": str(2**60 + 1)},
        {"Name": "é × 1-1", "Change (MiB)": "", "Count": "-2"},
    ]
