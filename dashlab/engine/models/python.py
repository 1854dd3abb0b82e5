"""Models in Python source: a model file, an ordinary file with an `nn.Module`, or a zip of either."""

import ast
import copy
import re
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from dashlab import workloads
from dashlab.engine.models.base import Model
from dashlab.engine.models.calls import Call
from dashlab.engine.models.constructor import Constructor, is_settings_name, settings_names, takes_settings
from dashlab.engine.models.cuda_redirect import CudaRedirect
from dashlab.engine.models.described import DescribedModel
from dashlab.engine.models.discovery import Candidate, find_candidates, is_model_file, likeliest
from dashlab.engine.models.file_arguments import calls_of
from dashlab.engine.models.hugging_face.libraries import import_timm
from dashlab.engine.models.imports import Importer, is_users_file, look_up
from dashlab.engine.models.options import arguments_for, options_of, parameters_of
from dashlab.engine.models.script import needed_statements
from dashlab.engine.recording.call_sites import UNPACKED
from dashlab.records.errors import Flag, InputError
from dashlab.records.models.info import Setup
from dashlab.records.specs import Record
from dashlab.records.trace import Shape

_MODULE_NAME = "dashlab_model"


def load_python(path: Path, setup: Setup, options: dict[str, str], run: Record, zipped: bool) -> Model:
    reader = Model(path, options)
    with reader.blamed("while loading"):
        files = _unpack(reader) if zipped else [path]
        trees = {file: ast.parse(file.read_bytes(), file) for file in files}
        if any(re.search(rb"^\s*(import|from) timm\b", file.read_bytes(), re.MULTILINE) for file in files):
            import_timm()
    candidates = find_candidates(trees)
    if path.parent != workloads.FOLDER:
        reader.gpu = CudaRedirect(run.predict, run.target)
    model_files = [file for file, tree in trees.items() if is_model_file(tree) and file.name != "__init__.py"]
    if model_files and setup == Setup():
        return ModelFile(reader, model_files[0], trees[model_files[0]], run)
    if not candidates and not (setup.class_name and not zipped):
        raise InputError(
            f"{path.name} defines no nn.Module, and has no function build(). A model file defines build(), which "
            "returns one, and inputs(). If it is a script, 'dashlab predict' runs it as it stands. For a model that "
            "it takes from transformers, give that model's name, or the config.json that config.save_pretrained writes."
        )
    return PlainModule(reader, trees, candidates, setup, run)


def _unpack(reader: Model) -> list[Path]:
    reader.code_folder = Path(tempfile.mkdtemp(), UNPACKED)
    with zipfile.ZipFile(reader.path) as archive:
        archive.extractall(reader.code_folder)
    files = sorted(reader.code_folder.rglob("*.py"), key=lambda file: (len(file.parts), file))
    return [file for file in files if not file.name.startswith((".", "test_")) and file.name != "setup.py"]


def _execute(file: Path, model: Model, tree: ast.Module, statements: list[ast.stmt], run: Record) -> ModuleType:
    """As `python file` would, or `python -m` inside a package, except that it is not the main module."""
    folder = file.parent
    while (folder / "__init__.py").exists() and folder != folder.parent:
        folder = folder.parent
    if folder == file.parent and folder.is_relative_to(model.code_folder) and folder != model.code_folder:
        folder = folder.parent  # a zipped folder with no __init__.py
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    loaded_before = sys.modules.keys() - {_MODULE_NAME}
    module.__file__, module.__package__ = str(file), ".".join(file.parent.relative_to(folder).parts)
    sys.path[:0] = map(str, dict.fromkeys([file.parent, folder, model.code_folder]))
    sys.argv = [str(file)]
    if model.gpu:
        model.gpu.read([tree], model.option_texts.values())
    importer, device = Importer(), "cpu" if run.predict else run.device
    with model.blamed("while loading"), model.stand_in_for_cuda(device, building=True), importer.installed():
        importer.run(statements, file, vars(module))
    for name in sys.modules.keys() - loaded_before:
        source = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if name == _MODULE_NAME or (source and is_users_file(source) and Path(source).is_relative_to(folder)):
            model.own_modules[name] = sys.modules[name]
    if importer.failed:
        names = ", ".join(dict.fromkeys(importer.failed))
        model.warnings.append(f"It ran without {names}, which could not be imported and which the model did not use.")
    if model.gpu:
        model.gpu.read(importer.trees.values())
        if model.gpu.names_several and device == "cpu":
            model.warnings.append("Its code names several GPUs. The figures are for all their tensors on one device.")
    return module


def _run(statements: list[ast.stmt], file: Path, scope: dict[str, Any]) -> dict[str, Any]:
    exec(compile(ast.Module(statements, []), file, "exec"), scope)
    return scope


class ModelFile(Model):
    def __init__(self, reader: Model, file: Path, tree: ast.Module, run: Record) -> None:
        super().__init__(reader.path, reader.option_texts)
        self.code_folder, self.gpu = reader.code_folder, reader.gpu
        self._module = module = _execute(file, self, tree, tree.body, run)
        for name in ("build", "inputs"):
            with self.blamed("while loading"):
                function = look_up(name, vars(module))
            if not callable(function):
                raise InputError(f"{self.name} has no function {name}(). A model file defines build() and inputs().")
        with self.blamed("while loading"):
            self._loss = look_up("loss", vars(module))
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
        loss: Tensor = (self._loss or super().loss)(output)
        return loss


class PlainModule(DescribedModel):
    def __init__(
        self, reader: Model, trees: dict[Path, ast.Module], candidates: list[Candidate], setup: Setup, run: Record
    ) -> None:
        super().__init__(reader.path, reader.option_texts)
        self.code_folder, self.gpu = reader.code_folder, reader.gpu
        self.classes = list(dict.fromkeys(candidate.name for candidate in candidates))
        name = setup.class_name.rpartition(".")[2]
        likely = [c for c in candidates if c.name == name] if name else likeliest(candidates, bool(self.option_texts))
        chosen = (likely or [Candidate(name, self.path, False)])[-1]
        make = self._load(chosen, trees[chosen.file], run) if chosen.file in trees else None
        if make is None:
            raise InputError(f"{self.name} has no class {name!r}. Its models: {', '.join(self.classes) or 'none'}.")
        self._make, self.options = make, make.options
        self.summary = f"{chosen.name}, from {chosen.file.name}."
        self.describe_inputs(setup.inputs, chosen.name)
        if not name and len(likely) > 1:
            names = ", ".join(candidate.name for candidate in likely)
            self.unready = InputError(f"{self.name} defines several models: {names}. Choose one", Flag("--class"), ".")

    def _load(self, chosen: Candidate, tree: ast.Module, run: Record) -> Constructor | None:
        wanted = {chosen.name} | (settings_names(tree) if takes_settings(tree, chosen.name) else set())
        with self.blamed("while loading"):
            compile(tree, chosen.file, "exec")  # some errors of syntax are found only now
            statements, skipped = needed_statements(tree, wanted)
        if skipped:
            noun = "lines" if len(skipped) > 1 else "line"
            lines = f"{noun} {', '.join(map(str, skipped[:8]))}"
            if len(skipped) > 8:
                lines += " and more"
            self.warnings.append(f"Top-level code that {chosen.name} does not need was not run: {lines}.")
        # A top-level module is made afresh by each build, so that a prediction need not hold its weights.
        later = [node for node in statements if chosen.line and node.lineno >= chosen.line]
        scope = vars(_execute(chosen.file, self, tree, statements[: len(statements) - len(later)], run))
        with self.blamed("while loading"):
            made = (
                (lambda: _run(later, chosen.file, dict(scope))[chosen.name]) if later else look_up(chosen.name, scope)
            )
        if not callable(made):
            return None
        with self.blamed("while loading"):
            make = (lambda: copy.deepcopy(made)) if isinstance(made, nn.Module) else made
            if chosen.is_root:
                make = self._with_file_arguments(make, chosen.name, tree, scope)
            return Constructor(make, chosen.name, scope, self.option_texts)

    def _with_file_arguments(self, make: Any, name: str, tree: ast.Module, scope: dict[str, Any]) -> Any:
        """A class's defaults are often not the model that its file makes."""
        calls = calls_of(name, list(parameters_of(make)), tree)
        if not any(call.known or call.unknown for call in calls):
            return make
        first = calls[0]
        if any(call[1:] != first[1:] for call in calls):
            self.assumptions.append(f"{name}'s default arguments")
            lines = ", ".join(str(call.line) for call in calls)
            self.warnings.append(
                f"Lines {lines} make {name} in different ways, so it has its defaults and your options."
            )
            return make
        if set(first.known) - set(self.option_texts):
            self.assumptions.append(f"arguments as in line {first.line}")
        # The constructor finds an object of settings at the top level by itself.
        unread = [
            key
            for key, code in first.unknown.items()
            if key not in self.option_texts and not (is_settings_name(key) and code.removesuffix("()") in scope)
        ]
        if unread:
            self.assumptions.append(f"{' and '.join(unread)} not as in line {first.line}")
            self.warnings.append(
                f"Line {first.line} works out {' and '.join(unread)} for {name}. That code was not run, so the "
                "defaults are used, except where you give an option."
            )
        # An option takes the type of its default, and dropout=0 must not make it a whole number.
        fractions = {option.name for option in options_of(make) if type(option.default) is float}
        known = {
            k: float(value) if k in fractions and type(value) is int else value for k, value in first.known.items()
        }
        return partial(make, **known) if known else make

    def build(self) -> Any:
        return self._make()
