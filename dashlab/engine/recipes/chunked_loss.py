"""Gives a model the chunked loss, or says why that does not suit it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from torch import Tensor, nn

from dashlab.engine.models.base import Model
from dashlab.engine.recipes.layers import is_from_transformers
from dashlab.engine.recipes.notes import assume
from dashlab.records.errors import Flag, InputError

_CHUNKED = "The loss is computed in {} chunks of tokens, and each chunk's logits are computed again in backward."


def name_of_head(module: nn.Module, model_name: str) -> str:
    """Of the linear layer that gives a score to each token of the vocabulary."""
    linear = {name: part for name, part in module.named_modules() if isinstance(part, nn.Linear)}
    if is_from_transformers(module):
        head = module.get_output_embeddings()  # type: ignore[operator]
        heads = [name for name, part in linear.items() if part is head]
    else:
        vocabularies = [part.num_embeddings for part in module.modules() if isinstance(part, nn.Embedding)]
        heads = [name for name, part in linear.items() if part.out_features == max(vocabularies, default=0)]
    if not heads:
        _refuse(f"{model_name} has no linear layer that gives logits over a vocabulary")
    return heads[-1]


class ChunkedHead:
    def __init__(self, module: nn.Module, name: str, model: Model) -> None:
        from dashlab.engine.recipes.chunked_logits import CHUNKS, chunk_loss  # which imports the compiler

        self._model_name, self._is_used = model.name, False
        head = module.get_submodule(name)
        project = head.forward

        def noting_use(hidden: Tensor) -> Any:
            self._is_used = True
            return project(hidden)

        head.forward = noting_use
        chunk_loss(head)
        assume(model, _CHUNKED.format(CHUNKS))

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Around a forward pass and its loss."""
        self._is_used = False
        try:
            yield
        except Exception as error:
            if "LazyLogits" not in str(error):
                raise
            _refuse(f"{self._model_name} does more with its logits than scale them and take their cross-entropy")
        if not self._is_used:
            _refuse(f"The loss of {self._model_name} is not a cross-entropy of its head's logits")


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"{reason}, so a chunked loss", Flag("--chunked-loss"), " does not suit it.") from None
