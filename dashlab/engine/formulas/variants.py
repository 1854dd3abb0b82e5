"""Turns the allocations of a call in several traces into one variant."""

import math
from collections.abc import Sequence

import torch

from dashlab.engine.formulas.book import FormulaBook
from dashlab.engine.formulas.matching import Matcher
from dashlab.engine.formulas.observations import Allocations
from dashlab.records.law import TensorFormula, Variant


def variant_of(samples: Sequence[Allocations], matcher: Matcher, book: FormulaBook) -> Variant:
    """Without conditions, which the matcher gathers."""
    sizes: list[int] = []
    tensors: list[TensorFormula | None] = []
    for row, example in enumerate(samples[0].tensors):
        nbytes = tuple(sample.sizes[row] for sample in samples)
        shapes = [info.shape for sample in samples if (info := sample.tensors[row])]
        tensor = example and TensorFormula(tuple(map(matcher.match, zip(*shapes, strict=True))), example.dtype)
        item_bytes = getattr(torch, tensor.dtype).itemsize if tensor else 0
        is_dense = tensor and nbytes == tuple(item_bytes * math.prod(shape) for shape in shapes)
        sizes.append(book.product(tensor.shape, item_bytes) if tensor and is_dense else matcher.match(nbytes))
        tensors.append(tensor)
    return Variant([], sizes, tensors, list(samples[0].order))
