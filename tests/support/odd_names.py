"""A run whose names look like markup and formulas."""

import csv
import io
from dataclasses import replace

from dashlab.records.sizes import MIB
from dashlab.records.trace import Frame, Interned, TensorInfo
from tests.support.builders import run_of

TAG, LINK, FORMULA = '<img src=x onerror="document.title=1"></script><b>x', "[a](http://localhost)", "=SUM(1,2)"
ODD_NAMES = [TAG, LINK, FORMULA]


def rows_of(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def oddly_named_run():
    """Every name that a file can hold is odd. Three tensors stay live, and a fourth request fails."""
    requests = [("alloc", size, size * MIB) for size in (4, 3, 2, 100)]
    run = run_of([("step", {TAG: 1}), *requests[:2], ("step", {TAG: 2}), *requests[2:]], capacity_bytes=50 * MIB)
    names = [*ODD_NAMES, " ".join(ODD_NAMES)]
    trace = replace(
        run.trace,
        **dict.fromkeys(["module", "operator", "phase"], Interned.of(names)),
        stack=Interned.of([(Frame(name.replace("/", ""), 1, name, name),) for name in names]),
        tensor=Interned.of([TensorInfo(shape=(1,), dtype=name) for name in names]),
    )
    source = replace(run.source, name=TAG, traits=[LINK], device=TAG, torch_version=TAG)
    return replace(run, trace=trace, source=source, warnings=[names[-1]])
