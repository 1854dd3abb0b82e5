"""Models in Python source: a model file, an ordinary file with an `nn.Module`, or a zip of either."""

import ast
import copy
import sys
import tempfile
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from dashlab.engine.call_sites import UNPACKED
from dashlab.engine.models.base import Call, Model
from dashlab.engine.models.described import DescribedModel
from dashlab.engine.models.discovery import Candidate, find_candidates, is_model_file
from dashlab.engine.models.options import arguments_for, options_of, parameters_of
from dashlab.records.errors import InputError
from dashlab.records.specs import Setup
from dashlab.records.trace import Shape

_MODULE_NAME = "dashlab_model"


def load_python(path: Path, setup: Setup, options: dict[str, str], zipped: bool) -> Model:
    reader = Model(path, options)
    with reader.blamed("while loading"):
        files = _unpack(reader) if zipped else [path]
        trees = {file: ast.parse(file.read_bytes(), file) for file in files}
    candidates = find_candidates(trees)
    model_files = [file for file, tree in trees.items() if is_model_file(tree) and file.name != "__init__.py"]
    if model_files and setup == Setup():
        return ModelFile(reader, model_files[0])
    if not candidates and not (setup.class_name and not zipped):
        raise InputError(
            f"{path.name} defines no nn.Module, and has no function build(). A model file defines build(), which "
            "returns one, and inputs(). To record a training script, wrap its loop in dashlab.record()."
        )
    return PlainModule(reader, candidates, setup)


def _unpack(reader: Model) -> list[Path]:
    reader.code_folder = Path(tempfile.mkdtemp(), UNPACKED)
    with zipfile.ZipFile(reader.path) as archive:
        archive.extractall(reader.code_folder)
    files = sorted(reader.code_folder.rglob("*.py"), key=lambda file: (len(file.parts), file))
    return [file for file in files if not file.name.startswith((".", "test_")) and file.name != "setup.py"]


def _execute(file: Path, model: Model) -> ModuleType:
    """As `python file` would, or `python -m` inside a package, except that it is not the main module."""
    folder = file.parent
    while (folder / "__init__.py").exists() and folder != folder.parent:
        folder = folder.parent
    if folder == file.parent and folder.is_relative_to(model.code_folder) and folder != model.code_folder:
        folder = folder.parent  # a zipped folder with no __init__.py
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    module.__file__, module.__package__ = str(file), ".".join(file.parent.relative_to(folder).parts)
    sys.path[:0] = map(str, dict.fromkeys([file.parent, folder, model.code_folder]))
    sys.argv = [str(file)]
    with model.blamed("while loading"):
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


class ModelFile(Model):
    def __init__(self, reader: Model, file: Path) -> None:
        super().__init__(reader.path, reader.option_texts)
        self.code_folder = reader.code_folder
        self._module = module = _execute(file, self)
        for name in ("build", "inputs"):
            if not callable(getattr(module, name, None)):
                raise InputError(f"{self.name} has no function {name}(). A model file defines build() and inputs().")
        self.summary = (module.__doc__ or "").strip().split("\n\n")[0]
        self.options = options_of(module.build)
        parameters = parameters_of(module.inputs)
        lengths = parameters.pop("lengths", None)
        self._takes_lengths = lengths is not None
        self._needs_lengths = lengths is not None and lengths.default is lengths.empty
        self.dimensions = {name: p.default if type(p.default) is int else None for name, p in parameters.items()
                           if type(p.default) is int or p.default is p.empty}  # fmt: skip

    def build(self) -> Any:
        return self._module.build(**arguments_for(self._module.build, self.option_texts, self.name))

    def inputs(self, shape: Shape, train: bool) -> Call:
        if not self._needs_lengths:
            return self._call(**shape)
        # With no padding, every sample of the batch is as long as the last dimension.
        sizes = list(shape.values()) or [1]
        return self._call(**shape, lengths=torch.full((shape.get("batch", sizes[0]),), sizes[-1]))

    def padded_inputs(self, shape: Shape, train: bool, lengths: Tensor) -> Call:
        return self._call(**shape, lengths=lengths) if self._takes_lengths else self.inputs(shape, train)

    def _call(self, /, **arguments: Any) -> Call:
        value = self._module.inputs(**arguments)
        if hasattr(value, "keys"):
            return Call((), dict(value))
        return Call(tuple(value) if type(value) in (tuple, list) else (value,), {})

    def loss(self, output: Any) -> Tensor:
        loss: Tensor = getattr(self._module, "loss", super().loss)(output)
        return loss


class PlainModule(DescribedModel):
    def __init__(self, reader: Model, candidates: list[Candidate], setup: Setup) -> None:
        super().__init__(reader.path, reader.option_texts)
        self.code_folder, self.classes = reader.code_folder, list(dict.fromkeys(c.name for c in candidates))
        name = setup.class_name.rpartition(".")[2]
        likely = [c for c in candidates if c.name == name] if name else [c for c in candidates if c.is_root]
        chosen = (likely or ([Candidate(name, self.path, False)] if name else candidates))[-1]
        made = vars(_execute(chosen.file, self)).get(chosen.name) if chosen.file.suffix.lower() == ".py" else None
        if not callable(made):
            raise InputError(f"{self.name} has no class {name!r}. Its models: {', '.join(self.classes) or 'none'}.")
        self._make = (lambda: copy.deepcopy(made)) if isinstance(made, nn.Module) else made
        self._class_name, self.options = chosen.name, options_of(self._make)
        self.summary = f"{chosen.name}, from {chosen.file.name}."
        self.describe_inputs(setup.inputs, chosen.name)
        if not name and len(others := likely or candidates) > 1:
            names = ", ".join(candidate.name for candidate in others)
            self.unready = f"{self.name} defines several models: {names}. Choose one (--class)."

    def build(self) -> Any:
        return self._make(**arguments_for(self._make, self.option_texts, self._class_name))
