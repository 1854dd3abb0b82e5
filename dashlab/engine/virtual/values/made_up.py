"""The values that stand in for what a GPU would have computed. They are chosen so that ordinary loops go on."""

from typing import Any

import torch
from torch import Tensor

from dashlab.engine.virtual.operators import OperatorInfo
from dashlab.engine.virtual.storage import Values

# For operators whose integers choose among the elements of their first argument: the position of the dimension in
# their arguments, and its default. None stands for all dimensions.
_CHOOSERS: dict[str, tuple[int | None, int | None]] = {
    **dict.fromkeys(["argmax", "argmin", "max", "min", "median", "cummax", "cummin"], (1, None)),
    **dict.fromkeys(["sort", "argsort", "mode"], (1, -1)),
    **dict.fromkeys(["topk", "kthvalue"], (2, -1)),
    "multinomial": (None, -1),
}
# So that `isfinite(x).all()` holds, as `isnan(x).any()` does not.
_USUALLY_TRUE = {"all", "_is_all_true", "equal", "allclose"}
TESTS = {*_USUALLY_TRUE, "any", "_is_any_true"}
_FIRST_CHOICE = 0.381966  # of the way through the choices: the golden section
_COUNTS = {"sum", "count_nonzero"}  # which programs divide by


def constant_for(operator: OperatorInfo, dtype: torch.dtype) -> Any:
    if dtype == torch.bool:
        return operator.base in _USUALLY_TRUE
    return 1.0 if dtype.is_floating_point or dtype.is_complex else int(operator.base in _COUNTS)


def is_choice(operator: OperatorInfo, dtype: torch.dtype) -> bool:
    return dtype == torch.int64 and operator.base in _CHOOSERS


def make_up(operator: OperatorInfo, args: Any, kwargs: dict[str, Any], result: Tensor) -> Values:
    """Fills a result, which is given as a host tensor."""
    if not is_choice(operator, result.dtype):
        result.fill_(constant_for(operator, result.dtype))
        return Values.MADE_UP
    position, dimension = _CHOOSERS[operator.base]
    dimension = args[position] if position is not None and position < len(args) else kwargs.get("dim", dimension)
    source = args[0]
    if not (isinstance(dimension, int) and source.dim()):
        dimension = None
    choices = max(1, source.numel() if dimension is None else source.shape[dimension])
    if dimension is not None and result.dim() == source.dim():
        result = result.movedim(dimension, -1)
    # Consecutive numbers differ within a row, and load experts evenly. They start among ordinary words, far from the
    # tokens that end a text. A simple fraction would not do, as beam search chooses from several vocabularies in a row.
    result.copy_((torch.arange(result.numel()) + int(choices * _FIRST_CHOICE)).remainder_(choices).view(result.shape))
    return Values.SPREAD
