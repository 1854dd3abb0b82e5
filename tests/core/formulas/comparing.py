"""The truth for a computed run is the same run with every step traced."""

from dataclasses import replace

import numpy as np

from dashlab.engine.running.model_jobs import run_or_predict
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.records.tasks import no_progress


def prediction(model, shapes, steps=None, seed=0, **settings):
    """Each dimension is a text, or a list of sizes."""
    texts = {name: sizes if isinstance(sizes, str) else "; ".join(map(str, sizes)) for name, sizes in shapes.items()}
    return Record(str(model), ShapeStream(texts, steps, seed=seed), predict=True, **settings)


def same_either_way(spec):
    """Returns the run that may use formulas."""
    ours, truth = (run_or_predict(replace(spec, trace_every_step=flag), no_progress) for flag in (False, True))
    assert truth.law is None
    assert ours.trace.shapes == truth.trace.shapes
    for name in ("size", "birth", "death", "step", "category", "stream"):
        np.testing.assert_array_equal(getattr(ours.trace, name), getattr(truth.trace, name), name)
    for name in ("phase", "operator", "module", "tensor", "stack"):
        assert rows_of(getattr(ours.trace, name)) == rows_of(getattr(truth.trace, name)), name
    np.testing.assert_array_equal(ours.placement.address, truth.placement.address)
    assert (ours.source, ours.warnings) == (truth.source, truth.warnings)
    assert sorted(ours.assumptions) == sorted(truth.assumptions)
    return ours


def rows_of(column):
    return [column.values[code] for code in column.codes.tolist()]
