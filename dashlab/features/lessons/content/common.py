"""What several lessons share."""

from dataclasses import replace

from dashlab.records.shapes import Order, ShapeStream
from dashlab.records.specs import Describe, Record
from dashlab.workloads import SUGGESTED_SHAPES

# What the sidebar starts with, so that lessons and pages share one recording.
TRANSFORMER = Record("transformer", ShapeStream(SUGGESTED_SHAPES["transformer"], order="rising"))
LOOK_FOR_GPU = Describe(TRANSFORMER.model)  # only a worker can tell, and the sidebar asks this anyway
_REPLAYED = "Replayed through a model of the CUDA allocator"
RECORDED = ["Requests measured on the CPU", _REPLAYED]
SCRIPTED = ["Requests written by hand", _REPLAYED]


def transformer_in(order: Order) -> Record:
    return replace(TRANSFORMER, stream=replace(TRANSFORMER.stream, order=order))


def about_equal(one: float, other: float, within: float = 0.1) -> bool:
    return abs(one - other) <= within * max(one, other)
