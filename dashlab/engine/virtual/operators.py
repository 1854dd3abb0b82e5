"""What the virtual GPU needs to know about an operator, worked out once from its schema and its kernels."""

from functools import cache
from typing import Any

import torch
from torch import Tag, Tensor
from torch._C import DispatchKey

# These read no values from their first argument.
_OVERWRITE_SELF = {"copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_", "exponential_"}
# Composite in a build without CUDA, but one kernel on a GPU, or simpler to treat as one.
_SINGLE_KERNELS = ("_foreach_", "new_", "convolution", "_convolution", "copy", "_to_copy", "clone", "fill", "resize")
# These only describe or rearrange a tensor, although their schemas do not say so.
_ONLY_DESCRIBE = {
    "_unsafe_view", "set_", "is_set_to", "is_same_size", "is_pinned", "_has_same_storage_numel", "dense_dim",
    "sparse_dim", "sym_size", "sym_stride", "sym_numel", "sym_storage_offset", "unsafe_split",
    "unsafe_split_with_sizes",
}  # fmt: skip


def allocates_nothing(schema: torch.FunctionSchema) -> bool:
    is_view = any(result.alias_info and not result.alias_info.is_write for result in schema.returns)
    return is_view or schema.name.removeprefix("aten::") in _ONLY_DESCRIBE


class OperatorInfo:
    def __init__(self, overload: Any) -> None:
        schema, tags = overload._schema, overload.tags
        self.overload, self.name = overload, schema.name
        self.base = schema.name.partition("::")[2]
        self.is_torchs_own = overload.namespace == "aten"
        self.is_random = Tag.nondeterministic_seeded in tags
        self.is_foreach = self.base.startswith(("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad", "_amp_"))
        self.reads_a_value = Tag.data_dependent_output in tags
        self.size_needs_values = Tag.dynamic_output_shape in tags
        self.returns_nothing = not schema.returns
        self.only_rearranges = allocates_nothing(schema) or (Tag.inplace_view in tags and "resize" not in self.base)
        self.takes_device = any(argument.name == "device" for argument in schema.arguments)
        self.takes_only_layout = self.base.startswith("new_") or self.base.endswith("_like")
        self.ignores_self = self.takes_only_layout or self.base in _OVERWRITE_SELF
        self.floats_leave_sizes_alone = Tag.pointwise in tags or self.is_foreach or self.base in _OVERWRITE_SELF
        written = [(i, one) for i, one in enumerate(schema.arguments) if one.alias_info and one.alias_info.is_write]
        self.written_positions = [position for position, argument in written if not argument.kwarg_only]
        self.written_names = [argument.name for _, argument in written if argument.kwarg_only]
        self.is_composite = (
            overload.has_kernel_for_dispatch_key(DispatchKey.CompositeExplicitAutograd)
            and not overload.has_kernel_for_dispatch_key(DispatchKey.CPU)
            and not (Tag.pointwise in tags or self.takes_only_layout or self.reads_a_value)
            and not self.base.startswith(_SINGLE_KERNELS)
        )
        takes_numbers = torch._C._should_allow_numbers_as_tensors(self.base)
        self._tensor_positions = [
            position
            for position, argument in enumerate(schema.arguments)
            if isinstance(argument.type, torch.TensorType) and not (takes_numbers or argument.kwarg_only)
        ]

    def written(self, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
        if not (self.written_positions or self.written_names):
            return []
        places = [args[position] for position in self.written_positions if position < len(args)]
        return tensors_among([*places, *map(kwargs.get, self.written_names)])

    def with_numbers_wrapped(self, args: tuple[Any, ...], tensors: list[Tensor]) -> tuple[Any, ...]:
        """A number that C++ passed as a tensor arrives as a number, which few operators take back from Python."""
        for position in self._tensor_positions:
            if isinstance(number := args[position], int | float | complex):
                dtype = torch.result_type(tensors[0], number) if tensors else None
                args = (*args[:position], torch.scalar_tensor(number, dtype=dtype), *args[position + 1 :])
        return args


operator_of = cache(OperatorInfo)


def overload_named(name: str) -> Any:
    """From a name such as `aten::add.Tensor`."""
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")


def tensors_among(values: Any) -> list[Tensor]:
    """In an operator's arguments or results."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple) and value and type(value[0]) is not int:
            found += tensors_among(value)
    return found
