"""The visitor's files: what outlasts a change of source or a reload, and what must not outlast a change of file."""

import json
import shutil
import uuid
from pathlib import Path

import pytest

from dashlab.records.specs import Describe, Open, Record, Replay
from tests.core.engine.test_model_formats import write_torchscript
from tests.support.places import DATA
from tests.support.samples import NET
from tests.support.site import BLANK, QuickJobsOnly, control, open_site, said, upload

RUN = (DATA / "format-1.dashlab").read_bytes()
LOG = b"tokens\n" + b"\n".join(b"%d" % length for length in range(8, 40))
DATA_FILE = "a saved run or snapshot"


@pytest.fixture
def load(runner, monkeypatch, tmp_path):
    """Loads a page in a browser, which is the same one each time unless it is named."""
    usual = uuid.uuid4().hex

    def load_page(page, query=(), browser=usual):
        monkeypatch.setattr("dashlab.ui.session.belongings.browser_token", lambda: browser)
        return open_site(QuickJobsOnly(runner, Describe | Open | Replay), monkeypatch, tmp_path, query, page)

    return load_page


def look_at(site, source):
    return control(site, "Look at").set_value(source).run()


def config(hidden_size):
    sizes = {"hidden_size": hidden_size, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 8}
    return json.dumps({"model_type": "llama", "num_hidden_layers": 4, **sizes}).encode()


def test_an_upload_outlasts_a_look_at_a_workload_and_a_reload(load):
    site = upload(look_at(load(BLANK), DATA_FILE), "mine.dashlab", RUN)
    control(site, "Replay under other settings").set_value(True).run()
    control(site, "PYTORCH_CUDA_ALLOC_CONF").set_value("expandable_segments:True").run()
    shown = site.session_state.spec
    assert Path(shown.of.path).read_bytes() == RUN
    assert look_at(look_at(site, "cnn"), DATA_FILE).session_state.spec == shown
    assert load(BLANK, site.query_params).session_state.spec == shown

    new_tab = load(BLANK)
    assert new_tab.session_state.spec.model == "transformer"
    assert look_at(new_tab, DATA_FILE).session_state.spec == shown


def test_another_browser_is_told_that_the_file_is_not_there_and_gets_no_demo(load):
    site = upload(look_at(load(BLANK), DATA_FILE), "mine.dashlab", RUN)
    other = load("overview", site.query_params, browser="another")
    assert other.session_state.spec is None
    assert "The run or snapshot that this page showed is not here" in said(other)
    assert "mine" not in said(other)


def test_a_file_that_has_gone_is_named(load, tmp_path):
    (path := tmp_path / "before.dashlab").write_bytes(RUN)
    site = look_at(load(BLANK), DATA_FILE)
    control(site, "Path on this machine").set_value(str(path)).run()
    path.unlink()
    assert "This page showed before.dashlab, which is no longer" in said(load("overview", site.query_params))


def test_going_back_to_a_file_on_this_machine_keeps_a_later_upload(load):
    site = look_at(load("fragmentation"), DATA_FILE)
    control(site, "Path on this machine").set_value(str(DATA / "format-1.dashlab")).run()
    earlier = dict(site.query_params)
    later = dict(upload(site, "mine.dashlab", RUN).query_params)
    for query, name in [(earlier, "format-1.dashlab"), (later, "mine.dashlab")]:
        site.query_params.update(query)
        assert site.run().session_state.spec.name == name


def test_a_model_and_a_log_outlast_a_reload_with_their_settings(load):
    site = upload(load("models"), "net.py", NET.encode())
    control(site, "Inputs").set_value("2,3,side,side").run()
    control(site, "How side varies").set_value("log").run()
    site.sidebar.file_uploader[0].set_value(("sides.csv", LOG, "text/csv")).run()
    shown = site.session_state.spec
    assert (shown.setup.inputs, max(shown.stream.logged["side"])) == (["2,3,side,side"], 39)
    assert load(BLANK, site.query_params).session_state.spec == shown


def test_the_padding_page_keeps_its_log_or_says_that_it_is_gone(load):
    site = upload(load("padding"), "traffic.csv", LOG)
    for page in (site, load("padding", site.query_params)):
        assert "32 requests" in said(page)
    assert "The log that this page showed is not here" in said(load("padding", site.query_params, browser="another"))


@pytest.mark.parametrize(
    ("page", "good", "bad"),
    [("models", ("net.py", NET.encode()), "notes.txt"), ("padding", ("traffic.csv", LOG), "traffic.csv")],
)
def test_a_refused_upload_leaves_the_last_good_one(load, page, good, bad):
    site = upload(load(page), *good)
    (before,) = site.session_state.belongings.files.values()
    assert f"You still have {good[0]}." in said(upload(site, bad, b"no numbers\nand no model\n"))
    assert list(site.session_state.belongings.files.values()) == [before]
    assert Path(before.path).read_bytes() == good[1]


@pytest.mark.parametrize(
    ("page", "source", "name", "content"),
    [("models", "your model", "net.py", NET.encode()), ("fragmentation", DATA_FILE, "a.dashlab", RUN)],
    ids=["model", "run"],
)
def test_after_uploads_that_a_worker_cannot_open_one_click_goes_back(load, page, source, name, content):
    site = upload(look_at(load(page), source), name, content)
    good = site.session_state.spec
    for _ in range(2):
        upload(site, name, content[:-40] + b"(")
    damaged = next(iter(site.session_state.belongings.files.values())).path
    site.button(key=f"back:{'model' if isinstance(good, Record) else 'data'}").click().run()
    assert site.session_state.spec == good
    upload(site, name, content)
    assert not any(Path(path).exists() for path in (damaged, good.model if isinstance(good, Record) else good.path))


def test_options_belong_to_a_files_content_and_show_in_a_badge(load):
    site = upload(load("models"), "config.json", config(8))
    control(site, "num_hidden_layers").set_value(2).run()
    assert "num_hidden_layers=2" in said(site.sidebar)
    assert upload(site, "config.json", config(16)).session_state.spec.options == {}
    assert upload(site, "config.json", config(8)).session_state.spec.options == {"num_hidden_layers": "2"}


def test_the_replay_switch_and_the_device_belong_to_a_files_content(load, shared, tmp_path):
    path = Path(shutil.copyfile(shared / "snapshots" / "expandable-3gpu-oom.pickle", tmp_path / "snapshot.pickle"))
    site = look_at(load("fragmentation"), DATA_FILE)
    control(site, "Path on this machine").set_value(str(path)).run()
    device = control(site, "Device")
    device.set_value(other := (device.value + 1) % 3).run()
    control(site, "Replay under other settings").set_value(True).run()
    assert site.session_state.spec.of.device_index == other
    path.write_bytes(RUN)
    assert site.run().session_state.spec == Open(str(path), path.name)


def test_the_capacity_tried_on_one_recording_is_not_tried_on_the_next(load, shared):
    site = upload(look_at(load(BLANK), DATA_FILE), "run.pickle", RUN).switch_page("pages/what_if.py").run()
    control(site, "Capacity for all").set_value("t4").run()
    upload(site, "run.pickle", (shared / "snapshots" / "attention-from-empty.pickle").read_bytes())
    assert control(site, "Capacity for all").value is None


def test_a_pin_outlasts_a_reload_but_is_not_added_to_a_link(load):
    site = upload(look_at(load("fragmentation"), DATA_FILE), "before.dashlab", RUN)
    control(site, "Pin").click().run()
    upload(site, "after.dashlab", RUN)
    assert "**Pinned:**" in said(load("fragmentation", site.query_params))
    assert "pinned" not in load(BLANK, {"model": "cnn"}).session_state


@pytest.mark.parametrize("beside_a_file", [False, True])
def test_a_pasted_error_outlasts_a_reload(load, beside_a_file):
    site = load("oom")
    if beside_a_file:  # whose view, which the address names, was saved with an earlier text
        site.text_area[0].set_value("earlier").run().switch_page(f"pages/{BLANK}.py").run()
        upload(look_at(site, DATA_FILE), "mine.dashlab", RUN).switch_page("pages/oom.py").run()
        assert list(site.query_params) == ["own"]
    error = "DefaultCPUAllocator: can't allocate memory: you tried to allocate 8589934592 bytes."
    site.text_area[0].set_value(error).run()
    assert "Figures from your message" in said(site)
    assert said(load("oom", site.query_params).main) == said(site.main)


def test_a_cut_belongs_to_one_log_and_is_in_its_unit(load):
    site = upload(load("padding"), "traffic.csv", LOG)
    assert "longer than 10," in said(control(site, "Cut requests at").set_value(10).run())
    assert "longer than" not in said(upload(site, "traffic.csv", LOG + b"\n99"))

    upload(site, "clips.csv", b"duration\n1.5\n2.25\n3.5\n9.75")
    cut = "2 of 4 requests were longer than 2.5 seconds"
    assert cut in said(control(site, "Cut requests at, in seconds").set_value(2.5).run())
    assert cut in said(control(site, "Use on every page").click().run().sidebar)


def test_a_runs_warning_names_no_flag(runner, monkeypatch, tmp_path):
    site = upload(open_site(runner, monkeypatch, tmp_path, page="models"), "net.py", NET.encode())
    assert "describe it, as in" in said(site.switch_page("pages/fragmentation.py").run())


def test_a_model_that_cannot_be_predicted_offers_a_real_run(runner, monkeypatch, tmp_path):
    write_torchscript(path := tmp_path / "net.pt")
    site = upload(open_site(runner, monkeypatch, tmp_path, page="models"), "net.pt", path.read_bytes())
    site.switch_page("pages/overview.py").run()
    control(site, "Run on").set_value("predicted").run()
    assert "TorchScript, which cannot be traced" in said(site)
    control(site, "Run it for real").click().run()
    assert "Tensors need" in said(site)
