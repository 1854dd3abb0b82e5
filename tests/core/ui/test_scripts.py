"""A script as the source of the pages."""

import uuid

import pytest

from dashlab.records.specs import Describe, Open, Record, RunScript
from tests.core.jobs.test_scripts import PROJECT, zipped
from tests.support.site import BLANK, QuickJobsOnly, control, open_site, said, upload

# Each run adds a line to a log beside it.
LOGGING = """\
import sys, torch
with open("log.txt", "a") as log:
    log.write("ran\\n")
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(256, 256).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for rows in (8, 16, 24):
    loss = model(torch.ones(rows, 256, device=device)).sum()
    loss.backward()
    optimizer.step()
    print("loss", loss.item(), sys.argv[1:])
"""
NET = """\
class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(256, 256))
"""


@pytest.fixture
def visit(runner, monkeypatch, tmp_path):
    def open_page(page=BLANK, query=(), quick=Open | RunScript):
        jobs = QuickJobsOnly(runner, quick)
        (folder := tmp_path / "site").mkdir(exist_ok=True)
        return open_site(jobs, monkeypatch, folder, query, page), jobs

    browser = uuid.uuid4().hex
    monkeypatch.setattr("dashlab.ui.session.belongings.browser_token", lambda: browser)
    return open_page


def give_path(site, path):
    control(site, "Look at").set_value("your script").run()
    return control(site, "Path on this machine").set_value(str(path)).run()


def test_arguments_are_split_as_by_a_shell_and_outlast_an_edit(visit, tmp_path):
    (script := tmp_path / "train.py").write_text(LOGGING)
    site = give_path(visit()[0], script)
    assert site.session_state.spec.working_folder == tmp_path
    control(site, "Arguments").set_value("--name 'two words' \\\n  --lr=1e-3 \"it's\"").run()
    script.write_text(LOGGING + "# edited\n")
    assert site.run().session_state.spec.arguments == ["--name", "two words", "--lr=1e-3", "it's"]

    control(site, "Arguments").set_value("--name 'open").run()
    assert site.session_state.spec is None
    assert "no closing quotation" in said(site)


def test_a_zip_offers_its_scripts_and_a_refused_upload_replaces_nothing(visit, tmp_path):
    site = control(visit()[0], "Look at").set_value("your script").run()
    upload(site, "job.zip", zipped(tmp_path / "job.zip", PROJECT).read_bytes())
    assert (control(site, "Script").options, site.session_state.spec.entry) == (["train.py", "sizes.py"], "train.py")
    for name, content, message in [("a.ipynb", b"{}", "is not a script"), ("b.zip", b"PK", "truncated or damaged")]:
        assert message in said(upload(site, name, content))
        assert site.session_state.spec.entry == "train.py"


def test_only_its_button_starts_a_real_run(visit, tmp_path):
    (script := tmp_path / "train.py").write_text(LOGGING)
    site = visit("fragmentation")[0]
    give_path(site, script)
    assert "Requests predicted" in said(site)
    control(site, "Run").set_value("for real").run()
    assert "writes and deletes real files" in said(site)
    assert not (log := tmp_path / "log.txt").exists()

    control(site, "Run it for real").click().run()
    assert "Requests measured on CPU" in said(site)
    assert any("loss" in code.value for code in site.code)
    control(site, "Rerun").click().run()
    site = visit("fragmentation", dict(site.query_params))[0]  # a reload
    assert "Requests measured on CPU" in said(site)
    control(site, "Arguments").set_value("--other").run()
    assert log.read_text() == "ran\n"
    control(site, "Run it for real").click().run()
    assert log.read_text() == "ran\nran\n"


def test_a_link_holds_the_example_but_never_a_path_or_arguments(visit, tmp_path):
    site, jobs = visit(query={"script": str(tmp_path / "train.py"), "target": "H100", "gpus": "2", "steps": "0"})
    spec = site.session_state.spec
    assert spec == RunScript(spec.script, target="h100", gpus=2)
    assert spec.name == "train_example.py"
    assert "only the example script" in said(site)
    assert "steps=0" in said(site)
    assert dict(site.query_params) == {"script": "example", "target": "h100", "gpus": "2"}

    control(site, "Arguments").set_value("--layers 2").run()
    assert list(site.query_params) == ["own"]
    assert visit(query={"script": "example"})[0].session_state.spec == RunScript(spec.script)
    assert not jobs.asked


@pytest.mark.parametrize("page", ["models", "fusion", "padding"])
def test_a_page_that_calls_a_model_says_so_and_offers_the_one_in_the_script(visit, page):
    site, jobs = visit(page, {"script": "example"})
    assert "call at other shapes, and train_example.py is a script" in said(site)
    assert not jobs.asked
    control(site, "Take the model from train_example.py").click().run()
    assert jobs.asked[0].model.endswith("train_example.py")


def test_a_model_that_takes_a_scripts_place_keeps_its_card_task_and_sizes(visit, tmp_path):
    own_model = LOGGING.replace("model = torch.nn.Linear(256, 256)", f"{NET}model = Net()")
    (script := tmp_path / "train.py").write_text(own_model)
    site = give_path(visit("overview", quick=Open | RunScript | Describe)[0], script)
    control(site, "Card").set_value("l4").run()
    site.switch_page("pages/plan.py").run()
    control(site, "Take the model from train.py").click().run()
    run = site.session_state.spec
    assert (run.predict, run.target, run.train, run.stream.dimensions) == (True, "l4", True, {"batch": "24"})
    assert "This is not train.py itself" in said(site)


def test_a_scripts_sizes_wait_for_the_arguments_of_its_model(visit, tmp_path):
    net = NET.replace("(self)", "(self, width)").replace("256)", "width)")
    main = "if __name__ == '__main__':\n    Net(len(sys.argv)).cuda()(torch.ones(24, 256).cuda())\n"
    (script := tmp_path / "train.py").write_text(f"import sys, torch\n{net}{main}")
    site = give_path(visit("overview", quick=Open | RunScript | Describe | Record)[0], script)
    site.switch_page("pages/models.py").run()
    control(site, "Take the model from train.py").click().run()
    control(site, "width").set_value("8").run()
    assert site.session_state.spec.stream.dimensions == {"batch": "24"}
    assert "This is not train.py itself" in said(site.switch_page("pages/overview.py").run())


def test_a_model_takes_no_figures_from_a_run_that_the_sidebar_has_left(visit, tmp_path):
    (first := tmp_path / "first.py").write_text(LOGGING)
    (second := tmp_path / "second.py").write_text(f"import torch\n{NET}Net().cuda()\n")
    site = give_path(visit("overview", quick=Open | RunScript | Describe)[0], first)
    give_path(site.switch_page("pages/plan.py").run(), second)
    control(site, "Card").set_value("l4").run()
    control(site, "Take the model from second.py").click().run()
    assert (site.session_state.spec.target, site.session_state.spec.train) == ("l4", False)
    assert "itself, which needs" not in said(site)
