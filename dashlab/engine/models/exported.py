"""Graphs exported from a model, with their own inputs and weights: torch.export programs and ONNX."""

import keyword
import re
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from dashlab.engine.models.base import Model, make_tensor, make_tensors
from dashlab.engine.models.calls import Call
from dashlab.engine.recording.profiler import dtype_name
from dashlab.records.models.inputs import TensorSpec, dimensions_of, usual_name
from dashlab.records.trace import Shape

_FIXED_MODE = (
    "It trains in the mode that it was exported in. If that was eval(), dropout's masks and the statistics of batch "
    "norm are left out."
)


class Exported(nn.Module):
    """An exported graph is in the mode that it was exported in, and refuses to change."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        self.graph = torch.export.unflatten(program)
        self.graph.check_input_constraints = False  # its ranges are checked beforehand, with a clearer message

    def train(self, mode: bool = True) -> Self:
        return self

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        """Its operators name the device that it was exported on, so they are moved with its weights."""
        device = torch._C.TensorBase.device.__get__(fn(torch.empty(0)))  # as operators know it
        for layer in self.graph.modules():
            for node in getattr(getattr(layer, "graph", None), "nodes", ()):
                node.args, node.kwargs = torch.fx.node.map_aggregate(
                    (node.args, node.kwargs), lambda value: device if isinstance(value, torch.device) else value
                )
            if isinstance(generated := getattr(layer, "graph_module", None), torch.fx.GraphModule):
                generated.recompile()
        return super()._apply(fn, recurse)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.graph(*args, **kwargs)


class ExportedProgram(Model):
    stored_weights, build_is_recorded = True, False

    def __init__(self, path: Path, options: dict[str, str]) -> None:
        super().__init__(path, options)
        self.refuse_options()
        self.summary = "A torch.export program, in the mode that it was exported in."
        with self.blamed("while loading"):
            program = torch.export.load(path)
        self.training_warnings = [_FIXED_MODE]
        self._tree = program.call_spec.in_spec
        self._names: dict[Any, str] = {}
        nodes = [node for node in program.graph.nodes if node.op == "placeholder"]
        kinds = [spec.kind.name for spec in program.graph_signature.input_specs]
        given = [node for node, kind in zip(nodes, kinds, strict=True) if kind == "USER_INPUT"]
        examples = pytree.tree_leaves(program.example_inputs or [None] * len(given))
        self._leaves = [self._read(node, example, program) for node, example in zip(given, examples, strict=True)]

    def _read(self, node: torch.fx.Node, example: Any, program: torch.export.ExportedProgram) -> Any:
        """The file keeps each dynamic dimension's range, but not its name."""
        value = node.meta["val"]
        if not isinstance(value, Tensor):
            return value if example is None else example
        dims = []
        for axis, size in enumerate(value.shape):
            expression = size.node.expr if isinstance(size, torch.SymInt) else None
            symbols: set[Any] = set() if expression is None else expression.free_symbols
            for symbol in symbols - set(self._names):
                name = self._names[symbol] = usual_name(axis, value.dim(), set(self._names.values()))
                bounds = program.range_constraints[symbol]
                # Export starts its ranges at 2, though 1 runs.
                low, high = int(bounds.lower), int(bounds.upper) if bounds.upper.is_Integer else None
                self.ranges[name] = low if low > 2 else 1, high
                exact = example is not None and expression == symbol
                self.dimensions[name] = example.shape[axis] if exact else max(low, min(16, high or 16))
            renamed = {str(symbol): name for symbol, name in self._names.items()}
            dims.append(re.sub(r"\b[su]\d+\b", lambda match, new=renamed: new[match[0]], str(size)))  # type: ignore[misc]
        return TensorSpec(tuple(dims), dtype_name(value.dtype), node.name)

    def build(self) -> nn.Module:
        return Exported(torch.export.load(self.path))

    def inputs(self, shape: Shape, train: bool) -> Call:
        leaves = [make_tensor(leaf, shape) if isinstance(leaf, TensorSpec) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._tree)
        return Call(args, kwargs)


class OnnxModel(Model):
    stored_weights, build_is_recorded = True, False

    def __init__(self, path: Path, options: dict[str, str]) -> None:
        super().__init__(path, options)
        self.refuse_options()
        self.summary = "An ONNX graph, run as torch operators. ONNX Runtime's own memory would differ."
        with self.blamed("while loading"):
            _, inputs, warnings = self._convert()
            self.warnings = list(warnings)
        self._names: dict[str, str] = {}
        self._specs = [
            TensorSpec(tuple(self._formula(dim, i, len(dims)) for i, dim in enumerate(dims)), dtype, name)
            for name, dims, dtype in inputs
        ]
        self.dimensions = dimensions_of(self._specs)

    def _convert(self) -> Any:
        from dashlab.engine.onnx_graph.convert import convert  # onnx is slow to import

        return convert(self.path)

    def _formula(self, dim: int | str, axis: int, rank: int) -> str:
        """Exporters write a size, a name, a symbol such as s77, arithmetic on those, or nothing."""

        def rename(match: re.Match[str]) -> str:
            if re.fullmatch(r"s\d+|unk__\d+|axis__\d+|.*_dynamic_axes_\d+", match[0]) or keyword.iskeyword(match[0]):
                return self._names.setdefault(match[0], usual_name(axis, rank, set(self._names.values())))
            return self._names.setdefault(match[0], match[0])

        text = re.sub(r"(?<=\w)[^\w+*/()-]+(?=\w)", "_", str(dim))
        return re.sub(r"[^\W\d]\w*", rename, text if re.fullmatch(r"[\w +*/()-]+", text) else f"axis__{axis}")

    def build(self) -> nn.Module:
        module: nn.Module = self._convert().module
        return module

    def inputs(self, shape: Shape, train: bool) -> Call:
        return Call(tuple(make_tensors(self._specs, shape)), {})
