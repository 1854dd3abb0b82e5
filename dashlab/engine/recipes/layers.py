"""Finds the layers that adapters and quantization apply to."""

import sys
from typing import Any

from torch import nn

CLASSIFIER_NAMES = ("classifier", "score", "qa_outputs")  # the heads that peft's task types train in full


def is_from_transformers(module: nn.Module) -> bool:
    modeling: Any = sys.modules.get("transformers.modeling_utils")
    return modeling is not None and isinstance(module, modeling.PreTrainedModel)


def is_linear(module: nn.Module) -> bool:
    """GPT-2's `Conv1D` is a linear layer whose weight is stored transposed."""
    kind = type(module)
    return isinstance(module, nn.Linear) or (kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers."))


def linear_layers(root: nn.Module) -> dict[str, Any]:
    return {name: layer for name, layer in root.named_modules() if name and is_linear(layer)}


def is_within(name: str, outer_names: list[str]) -> bool:
    return any(name == outer or name.startswith(f"{outer}.") for outer in outer_names)


def head_names(root: nn.Module) -> list[str]:
    """The modules that make the output: the last linear layer outside the repeated blocks, and any that is tied."""
    layers = linear_layers(root)
    embeddings = {id(module.weight) for module in root.modules() if isinstance(module, nn.Embedding)}
    heads = [name for name, layer in layers.items() if id(layer.weight) in embeddings]
    heads += [name for name in layers if name.rpartition(".")[2] == "lm_head"]
    if is_from_transformers(root):
        heads += [name for name, _ in root.named_children() if name.endswith(CLASSIFIER_NAMES)]
        if "For" not in type(root).__name__:  # a bare model, such as BertModel
            return heads
    last = next(reversed(layers), "")
    return heads if heads or not last or _is_in_repeated_block(root, last) else [last]


def _is_in_repeated_block(root: nn.Module, name: str) -> bool:
    parts = name.split(".")
    for depth in range(len(parts) - 1):
        parent, block = (root.get_submodule(".".join(parts[:end])) for end in (depth, depth + 1))
        alike = sum(type(member) is type(block) for member in parent.children())
        if isinstance(parent, nn.ModuleList) or (
            isinstance(parent, nn.Sequential) and alike > 1 and type(block) is not nn.Sequential
        ):
            return True
    return False


def read_by_scans(root: nn.Module, *names: str) -> list[str]:
    """The layers of those names in Mamba's blocks, which read their weights directly and never call them."""
    blocks = [path for path, part in root.named_modules() if "Mamba" in type(part).__name__]
    return [f"{path}.{name}" for path in blocks for name in names]


def expert_weights(root: nn.Module) -> dict[str, nn.Parameter]:
    """Those of a mixture of experts that keeps all its experts' matrices in one tensor, as transformers does."""
    return {
        name: weight
        for name, weight in root.named_parameters()
        if "expert" in name.lower() and not nn.parameter.is_lazy(weight) and weight.dim() == 3
    }
