"""The manual's commands run, and print what it shows. If one has changed on purpose, run `make docs ONLY=outputs`."""

import re

import pytest

from dashlab.main import build_parser
from manual import written_pages
from manual.outputs import EXAMPLE, excerpt, with_outputs, words_of, wrapped
from tests.core.virtual.marks import holds_figures_of_torch_2_13

TEXTS = {page.name: page.read_text() for page in written_pages()}


def commands_in(text):
    """In blocks with and without an output."""
    blocks = re.findall(r"^```(sh|console).*?\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    starts = {"sh": "", "console": r"\$ "}
    return [
        command
        for kind, block in blocks
        for command in re.findall(rf"^{starts[kind]}(dashlab\b.*)", block.replace("\\\n", " "), re.MULTILINE)
    ]


@holds_figures_of_torch_2_13
@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if EXAMPLE.search(text)])
def test_a_pages_examples_print_what_it_shows(cli, page):
    assert with_outputs(TEXTS[page], cli, skip_slow=True) == TEXTS[page]


def test_every_command_in_the_manual_is_understood():
    commands, parser = [command for text in TEXTS.values() for command in commands_in(text)], build_parser()
    assert len(commands) > 30
    for command in commands:
        assert callable(parser.parse_args(words_of(command)).command), command


def test_no_example_is_passed_over():
    for page, text in TEXTS.items():
        assert len(list(EXAMPLE.finditer(text))) == text.count("```console") + text.count("```python run"), page


@pytest.mark.parametrize("page", ["README.md", "will-it-fit.md"])
def test_the_slow_plan_recommends_what_a_checked_example_needs(page):
    """The whole plan takes longer than all the other examples together, so `run` checks its recommendation."""
    (checked,) = re.findall(r"--lora 16 --checkpoint\n.*\nFits: it needs ([\d.]+ GiB)", TEXTS["will-it-fit.md"])
    assert re.search(rf"LoRA of rank 16 and checkpointing.* {re.escape(checked)}", TEXTS[page])


@pytest.mark.parametrize(
    ("keep", "shown"),
    [("", "a\nb\n\nc\n\nd\ne"), ("1,2", "a\nb\n\nc\n…"), ("1:1,-1", "a\n…\nd\ne"), ("2", "…\nc\n…")],
)
def test_an_excerpt_marks_each_cut(keep, shown):
    assert excerpt("a\nb\n\nc\n\nd\ne\n", keep) == shown


def test_a_long_line_is_wrapped_under_its_own_text():
    assert [line[:6] for line in wrapped("- " + "word " * 40).splitlines()] == ["- word", "  word"]


def test_an_example_is_rewritten_in_place_and_its_status_is_checked():
    page = "Before\n\n```console\n$ dashlab oom \\\n    job.log\n{}\n```\n\nAfter\n"
    assert with_outputs(page.format("old"), lambda *words: (0, " ".join(words), "")) == page.format("oom job.log")
    with pytest.raises(RuntimeError, match="status 2, not 0"):
        with_outputs(page, lambda *words: (2, "", "refused"))
