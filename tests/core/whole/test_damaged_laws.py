"""A law, and the stream beside it, come from files and sandboxed workers."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from dashlab.analysis.law import runs
from dashlab.analysis.law.runs import computed_run
from dashlab.analysis.law.steps import Outlines
from dashlab.analysis.opening.files import open_file
from dashlab.analysis.opening.placing import with_allocator
from dashlab.analysis.whole.checks import check_law
from dashlab.formats.run_writer import save_run
from dashlab.records.errors import InputError
from dashlab.records.law import Formula, Variant
from dashlab.records.placement import AllocatorChoice
from tests.support.made_up_laws import made_up_law, made_up_log

LAW = made_up_law(1)
LATER, LAST = LAW.later_steps[0], len(LAW.formulas)


def with_formula(*parts):
    return replace(LAW, formulas=[*LAW.formulas, Formula(*parts)])


def with_later(**changes):
    return replace(LAW, later_steps=[replace(LATER, **changes)])


def with_kernel(*variants):
    return replace(LAW, kernels=[*LAW.kernels, list(variants)])


@pytest.fixture
def long_run(monkeypatch):
    monkeypatch.setattr(runs, "MOST_EVENTS", 100)
    return computed_run(Outlines(LAW), made_up_log(1, 50), AllocatorChoice())


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (with_formula("add", LAST, 0), "does not come before"),
        (with_formula("add", -1, 0), "does not come before"),
        (with_formula("eval", 0, 0), "'eval' is no operation"),
        (with_formula("add", 0), "no operation on 1 operands"),
        (with_formula("floor", 0, 0), "wrong operands"),
        (with_formula("sub", 2, 2), "wrong operands"),
        (with_formula("number", 2**64), "too large"),
        (with_formula("dimension", 1), "dimension is out of range"),
        (with_later(conditions=[0]), "neither true nor false"),
        (with_later(calls=[99] * len(LATER.calls)), "out of range"),
        (with_later(order=LATER.order[:-1]), "keeps memory"),
        (with_later(order=[LATER.order[-1], *LATER.order[:-1]]), "does not hold"),
        (with_later(order=[*LATER.order, LATER.order[-1]]), "does not hold"),
        (with_later(result_labels=LATER.result_labels[1:]), "lacks labels"),
        (with_kernel(Variant([], [LAST], [None], [0])), "out of range"),
        (with_kernel(Variant([], [0], [None], [0]), Variant([], [0], [None], [0, ~0])), "differ in their results"),
        (replace(LAW, stacks=[]), "label is out of range"),
    ],
)
def test_a_damaged_law_is_refused(law, message):
    with pytest.raises(InputError, match=message):
        check_law(law)


def test_a_step_is_held_to_the_limit_on_events(monkeypatch):
    check_law(LAW)
    monkeypatch.setenv("DASHLAB_MAX_EVENTS", "20")
    with pytest.raises(InputError, match="a step is too long"):
        check_law(LAW)


def test_opening_a_file_checks_its_law(long_run, tmp_path):
    save_run(replace(long_run, law=with_formula("add", LAST, 0)), tmp_path / "run.zip")
    with pytest.raises(InputError, match=r"run\.zip has damaged formulas"):
        open_file(tmp_path / "run.zip", "run.zip")


def test_a_law_that_does_not_cover_its_stream_cannot_be_replayed(long_run):
    with pytest.raises(InputError, match=r"do not cover step \d+ \(seq="):
        with_allocator(replace(long_run, law=with_later(conditions=[2])), AllocatorChoice("pool"))


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("whole/outcome_of_step", lambda column: column + 1),
        ("whole/outcome_of_step", lambda column: column[::-1]),
        ("whole/outcomes/shape", lambda column: column + 99),
        ("whole/outcomes/label", lambda column: column + 99),
        ("whole/log_rows", lambda column: column[1:]),
        ("trace/kept_steps", lambda column: column[::-1]),
        ("trace/gaps", lambda column: column[1:]),
    ],
)
def test_a_damaged_stream_is_refused(long_run, tmp_path, member, change):
    save_run(long_run, tmp_path / "good.zip")
    with zipfile.ZipFile(tmp_path / "good.zip") as good, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        for name in good.namelist():
            with bad.open(name, "w") as file:
                if name == f"{member}.npy":
                    np.save(file, change(np.load(io.BytesIO(good.read(name)))))
                else:
                    file.write(good.read(name))
    with pytest.raises(InputError, match="damaged or truncated"):
        open_file(tmp_path / "bad.zip", "bad.zip")
