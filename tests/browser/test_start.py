"""The first screen: its one box, its three ways in, and what a newcomer sees without scrolling."""

import json
import re

import pytest

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.opening.export import snapshot_bytes
from dashlab.ui.sidebar.script import EXAMPLE
from tests.support.builders import one_a_step, run_of
from tests.support.harness import WINDOW, choose, go_to, settle, visit
from tests.support.samples import FRAGMENTED
from tests.support.scripts import OPENING

expect = pytest.importorskip("playwright.sync_api").expect

IS_UNCOVERED = """button => {
    button.scrollIntoView({block: 'center'});
    const {x, y, width, height} = button.getBoundingClientRect();
    return button.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""


def give(page, thing):
    """A text is typed, and a path is a file to attach."""
    if not page.locator(".st-key-start").count():
        go_to(page, "Overview")
    box = page.get_by_test_id("stChatInput")
    box.wait_for()
    settle(page)
    if isinstance(thing, str):
        box.locator("textarea").fill(thing)
    else:
        box.locator("input[type=file]").set_input_files(thing)
        expect(box).to_contain_text(thing.name[:8])
    expect(send := page.get_by_test_id("stChatInputSubmitButton")).to_be_enabled()
    assert send.evaluate(IS_UNCOVERED)  # a click would scroll about until a tooltip had gone
    send.click()


def stop_planning(page):
    """A large model's plan would go on after the test, and take a core from the next."""
    choose(page, "Look at", EXAMPLE)
    expect(page.get_by_text("is a script")).to_be_visible()


def test_the_box_takes_each_kind_of_input_to_its_page(browser, server, tmp_path, model_file):
    files = {
        "crash.pickle": snapshot_bytes(AnalysedRun(run_of(one_a_step([30, 70])))),
        "train.py": f"{OPENING}model(batch(4))\n".encode(),
        "traffic.csv": b"id,prompt_tokens\n1,12\n2,40\n3,700\n",
        "job.log": f"step 1\n{FRAGMENTED}\n".encode(),
        "notes.pdf": b"%PDF-1.4\x00\x00\x01",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    model_file()
    config = json.dumps({"model_type": "gpt2", "n_layer": 1, "n_embd": 24})
    page = visit(browser, server.url)
    main = page.get_by_test_id("stMain")
    for thing, route, text in [
        (tmp_path / "notes.pdf", "", "Cannot tell what this is"),
        (tmp_path / "traffic.csv", "padding", "Buckets: 12, 40, 700"),
        (tmp_path / "job.log", "oom", "Figures from job.log"),
        (FRAGMENTED, "oom", "Figures from your message"),
        (tmp_path / "crash.pickle", "", re.compile(r"Tensors need 70 MiB.*This is crash\.pickle\. Pin", re.DOTALL)),
        (tmp_path / "train.py", "", "Fits: it needs"),
        (tmp_path / "model.py", "models", "Model has 72 parameters"),
        (config, "plan", "GPT2"),
        ("llama-3.2-1b", "plan", "LlamaForCausalLM"),
    ]:
        give(page, thing)
        expect(main).to_contain_text(text, timeout=90_000)
        expect(page).to_have_url(re.compile(rf":\d+/{route}(\?|$)"))
    stop_planning(page)


def test_the_first_screen_has_its_answer_above_the_fold_and_an_example_of_each_way(browser, server):
    page = visit(browser, server.url)
    main, ways = page.get_by_test_id("stMain"), page.locator(".st-key-ways")
    expect(ways.get_by_role("link")).to_contain_text(["My job ran out of memory", "Will it fit?", "Teach me"])

    def assert_above_the_fold():
        settle(page)
        chart, heading = main.get_by_test_id("stPlotlyChart").first.bounding_box(), main.locator("h4").bounding_box()
        assert chart["y"] + chart["height"] <= WINDOW["height"]
        assert heading["height"] < 75  # two lines

    assert_above_the_fold()
    page.locator(".st-key-example-oom button").first.click()
    expect(main.locator("h4")).to_contain_text("Does not fit, though tensors need only", timeout=90_000)
    assert_above_the_fold()
    page.locator(".st-key-example-lessons button").first.click()
    expect(page).to_have_url(re.compile("/lessons"))
    expect(page.get_by_test_id("stSidebar")).to_be_hidden()
    go_to(page, "Overview")
    expect(page.get_by_role("combobox", name="Look at")).to_be_visible()
    page.locator(".st-key-example-plan button").first.click()
    expect(main.locator("h4")).to_contain_text("Does not fit: it needs 75.3 GiB", timeout=90_000)
    stop_planning(page)
