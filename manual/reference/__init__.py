"""Writes docs/reference.md from the parser, the records, the docstrings and the pinned names."""

from manual import REFERENCE
from manual.reference import commands, json_keys, names, python_calls, saved_runs

_OPENING = """# Reference

`make docs` generates this page from the code, so change the code and not the page.

These stay working from one release to the next, and tests hold them against stored lists:

- the [commands](#commands), their [shared flags](#shared-flags) and their [JSON keys](#json-keys);
- the [environment variables](#environment-variables);
- the names of [cards](#cards), [models](#models) and [lessons](#lessons);
- the dashboard's [routes and tabs](#routes), and the [parameters of links](#links);
- the [Python calls](#python) and the [pytest marker](#the-pytest-marker);
- [model files](your-code.md#a-model-file) and [saved runs](#saved-runs).

Everything else in the package is internal, and the wording of printed sentences may change."""


def reference_text() -> str:
    parts = (commands, json_keys, names, python_calls, saved_runs)
    return "\n\n".join([_OPENING, *(block for part in parts for block in part.blocks() if block)]) + "\n"


def write_reference() -> None:
    REFERENCE.write_text(reference_text())
