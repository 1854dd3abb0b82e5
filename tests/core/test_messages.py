"""A message names its flag in the terminal and in JSON, and leaves it out on a page."""

import json

import pytest

from dashlab.features.sizing.records import InferShapes
from dashlab.records.errors import InputError
from dashlab.records.specs import Record
from dashlab.ui.text import escape, for_page
from tests.support.samples import NET


def test_an_error_keeps_its_flag_apart_on_its_way_from_a_worker(runner, tmp_path):
    (tmp_path / "two.py").write_text(NET + NET.replace("Net", "Other"))
    with pytest.raises(InputError, match=r"Choose one \(--class\)\.$") as caught:
        runner.submit(Record(str(tmp_path / "two.py"))).result()
    assert for_page(caught.value).endswith(escape("Choose one."))


def test_a_warning_in_a_result_does_too(cli, runner, tmp_path):
    (path := tmp_path / "net.py").write_text(NET)
    [printed] = json.loads(cli("shapes", path, "--json")[1])["warnings"]
    [warning] = runner.submit(InferShapes(Record(str(path)))).result().warnings
    assert "describe it (--input), as in" in printed
    assert for_page(warning) == escape(printed.replace(" (--input)", ""))


def test_a_users_own_words_are_not_taken_for_a_flag():
    assert for_page(InputError("It needs a key (--key).")) == escape("It needs a key (--key).")
