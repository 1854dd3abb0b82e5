"""What the engine needs of a model, whatever its format."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from dashlab.engine.models.blame import explain
from dashlab.engine.models.calls import Call
from dashlab.engine.models.cuda_redirect import CudaRedirect
from dashlab.engine.recording.storages import tensors_in
from dashlab.records.errors import DashlabError, InputError
from dashlab.records.messages import Text
from dashlab.records.models.formulas import evaluate
from dashlab.records.models.info import Bounds, ModelInfo, ModelOption, Setup
from dashlab.records.models.inputs import EMPTY_DICT, NONE, TensorSpec
from dashlab.records.trace import Shape


class Model:
    predictable = True
    stored_weights = False  # whether `build` reads them from the file
    build_is_recorded = True  # False where building makes copies that are no part of running it
    takes_inputs = False

    def __init__(self, path: Path, option_texts: dict[str, str]) -> None:
        self.path, self.name, self.option_texts = path, path.name, option_texts
        self.code_folder = path.parent
        self.own_modules: dict[str, ModuleType] = {}  # its file, and the user's others that it imports
        self.summary = ""
        self.options: list[ModelOption] = []
        self.dimensions: dict[str, int | None] = {}
        self.ranges: dict[str, Bounds] = {}
        self.stated_sizes: dict[str, int] = {}
        self.classes: list[str] = []
        self.setup = Setup()
        self.warnings: list[Text] = []
        self.stated_dtype = ""  # of the weights that it was published with
        self.stated_quantization: dict[str, Any] = {}  # of those weights, where the run keeps it
        self.weight_dtypes: list[str] = []  # once it is built
        self.training_warnings: list[str] = []
        self.gpu: CudaRedirect | None = None  # for the user's own code
        self.guess = ""  # its inputs, if they were guessed
        self.unready: InputError | None = None  # what the user must still say before it can run
        self.unmodelled: InputError | None = None  # why only its shapes would be right
        self.assumptions: list[str] = []  # a few words for each, beside a warning that explains it
        self.inputs_left_out = ""  # those that it also takes and is not given, such as images

    def build(self) -> nn.Module:
        raise NotImplementedError

    def inputs(self, shape: Shape, train: bool) -> Call:
        raise NotImplementedError

    def padded_inputs(self, shape: Shape, train: bool, lengths: Tensor) -> Call:
        """`lengths` are the samples' true lengths. A model that cannot be told them runs on its padding unmasked."""
        return self.inputs(shape, train)

    def loss(self, output: Any) -> Tensor:
        for tensor in tensors_in(output if isinstance(output, Tensor | Mapping | list | tuple) else vars(output)):
            if tensor.is_floating_point():
                return tensor.mean()
        raise InputError("The model returns no floating-point tensor to train on. Define loss(output) in a model file.")

    def assumed(self) -> list[str]:
        """What the user did not say and could change the answer, for titles."""
        return [*self.assumptions, *([f"inputs guessed as {self.guess}"] if self.guess else [])]

    def describe(self) -> ModelInfo:
        cuda = torch.cuda.is_available()
        return ModelInfo(
            summary=self.summary,
            options=self.options,
            dimensions=self.dimensions,
            cuda_available=cuda,
            ranges=self.ranges,
            classes=self.classes,
            setup=self.setup,
            takes_inputs=self.takes_inputs,
            stated_sizes=self.stated_sizes,
        )

    def refuse_options(self) -> None:
        if self.option_texts:
            raise InputError(f"{self.name} has no options: its layers are fixed in the file.")

    def complete_dimensions(self, given: dict[str, str]) -> dict[str, str]:
        if self.unready:
            raise self.unready
        for name in given:
            if name not in self.dimensions:
                listed = ", ".join(self.dimensions) or "none, as its shapes are fixed"
                raise InputError(f"{self.name} has no dimension {name!r}. Its dimensions: {listed}.")
        for name, default in self.dimensions.items():
            if default is None and name not in given:
                raise InputError(f"The dimension {name} of {self.name} has no default, so it needs a size.")
        return {name: given.get(name, str(default)) for name, default in self.dimensions.items()}

    def check_ranges(self, shape: Shape) -> None:
        """A prediction could pass an index past the end of a table of positions."""
        for name, (low, high) in self.ranges.items():
            if shape[name] < low or (high is not None and shape[name] > high):
                allowed = f"from {low} up" if high is None else f"from {low} to {high}"
                raise InputError(f"{self.name} takes {name} {allowed}, not {shape[name]}.")

    def stand_in_for_cuda(self, device: str, building: bool = False) -> AbstractContextManager[None]:
        if self.gpu is None or device != "cpu":
            return nullcontext()
        return self.gpu.while_building() if building else self.gpu.where_needed()

    @contextmanager
    def blamed(self, when: str) -> Iterator[None]:
        """Turns an error in the model's code into a message with the user's own line."""
        try:
            yield
        except DashlabError:
            raise
        except (Exception, SystemExit) as error:
            raise self.explain(error, when) from None

    def explain(self, error: BaseException, when: str) -> InputError:
        return explain(error, self.name, self.code_folder, when)


def make_tensors(specs: list[TensorSpec], shape: Shape) -> list[Any]:
    """An input of lengths says that every sample is as long as the first input's second dimension."""
    tensors = [make_tensor(spec, shape) for spec in specs]
    for index, spec in enumerate(specs):
        if re.search(r"len(gth)?s?$", spec.label) and len(spec.dims) == 1 and len(specs[0].dims) > 1:
            batch, (first, second) = tensors[index].shape[0], specs[0].dims[:2]
            length = _size(first if second == spec.dims[0] != first else second, shape)
            tensors[index] = torch.full((batch,), length, dtype=tensors[index].dtype)
    return tensors


def make_tensor(spec: TensorSpec, shape: Shape) -> Any:
    """With values that any model accepts: indices are 0 or 1, and masks hide nothing."""
    if spec.dtype in (NONE, EMPTY_DICT):
        return None if spec.dtype == NONE else {}
    size, dtype, name = [_size(dim, shape) for dim in spec.dims], getattr(torch, spec.dtype), spec.label.lower()
    if "pad" in name or "type" in name or (not size and dtype == torch.int64):
        return torch.zeros(size, dtype=dtype)
    if "mask" in name or dtype == torch.bool:
        return torch.ones(size, dtype=dtype)
    if dtype == torch.float32:
        return torch.rand(size)  # in the default type, which follows the run's
    return torch.rand(size, dtype=dtype) if dtype.is_floating_point else torch.randint(2, size, dtype=dtype)


def _size(formula: str, shape: Shape) -> int:
    return shape[formula] if formula in shape else evaluate(formula, shape)
