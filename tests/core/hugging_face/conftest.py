import json
from itertools import count

import pytest

from dashlab.records.models.info import Setup
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record


@pytest.fixture
def config(tmp_path):
    """Makes the spec of a prediction from a config's contents."""
    numbers = count()

    def config(stated, head="", shape=(), options=(), steps=None, **mode):
        (path := tmp_path / f"config-{next(numbers)}.json").write_text(json.dumps(stated))
        stream = ShapeStream({name: str(size) for name, size in dict(shape).items()}, steps)
        return Record(str(path), stream, dict(options), setup=Setup(head), **{"predict": True} | mode)

    return config
