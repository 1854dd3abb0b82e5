"""Headlines, labels, tables and errors as a newcomer meets them."""

import pandas as pd
import pytest

from dashlab.ui.tables import _without_false_zeros, size_columns
from dashlab.ui.text import escape, headline_markdown, not_said_in
from tests.support.site import control, open_site, type_text


def test_a_long_answer_keeps_its_first_sentences_as_the_heading_and_loses_none():
    sentences = [f"Sentence {number} has {'many ' * 10}words." for number in range(4)]
    heading, rest = headline_markdown(" ".join(sentences)).replace("\\", "").split("\n")
    assert (heading, rest) == (f"#### {sentences[0]} {sentences[1]}", f"{sentences[2]} {sentences[3]}")


def test_a_sentence_of_the_headline_is_not_said_again():
    assert not_said_in("It needs 2.5 GiB. It fails.", "It needs 2.5 GiB. Use less.") == "Use less."


def test_ordinary_names_need_no_backslashes_and_markup_keeps_them():
    assert escape("new_tokens train.py rtx-4090 1,024") == "new_tokens train.py rtx-4090 1,024"
    assert escape("__init__ _a_ 1. - *b*") == r"\_\_init\_\_ \_a\_ 1\. \- \*b\*"


def test_a_small_size_in_a_table_is_not_shown_as_zero_and_stays_a_number():
    frame = pd.DataFrame({"Taken": [3 / 1024, 0, 2.5]})
    styled, _ = _without_false_zeros(frame, {"Taken": "MiB"}, {"column_config": size_columns({"Taken": None})})
    assert styled.hide().to_string().split("\n")[1:4] == ["3 KiB", "0", "2.5 MiB"]
    assert styled.data.equals(frame)


@pytest.mark.parametrize(("page", "has_sidebar"), [("oom", False), ("strides", False), ("blocks", True)])
def test_the_sidebar_stands_only_where_it_acts(runner, monkeypatch, tmp_path, page, has_sidebar):
    site = open_site(runner, monkeypatch, tmp_path, page=page)
    assert (bool(site.sidebar.selectbox), list(site.exception)) == (has_sidebar, [])


def test_an_error_of_the_sidebar_is_in_the_page_too(runner, monkeypatch, tmp_path):
    site = open_site(runner, monkeypatch, tmp_path, page="overview")
    type_text(site, control(site, "Capacity"), "lots")
    assert "is not a size" in site.main.error[0].value
