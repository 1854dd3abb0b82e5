"""Keeps only each repeated block's input, and computes the rest again in the backward pass."""

import warnings
from functools import partial
from typing import Any

from torch.utils.checkpoint import checkpoint

from dashlab.engine.recipes.blocks import repeated_blocks
from dashlab.engine.recipes.layers import is_from_transformers
from dashlab.records.errors import InputError


def has_checkpointing_switch(model: Any) -> bool:
    return is_from_transformers(model) and bool(model.supports_gradient_checkpointing)


def checkpoint_blocks(model: Any) -> None:
    if has_checkpointing_switch(model):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # later versions have a second name
            model.gradient_checkpointing_enable({"use_reentrant": False})
        return
    if not (blocks := repeated_blocks(model)):
        raise InputError(
            "Checkpointing wraps the members of an nn.ModuleList or nn.Sequential, and this model has none. "
            "Call torch.utils.checkpoint in its forward instead."
        )
    for block in blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
