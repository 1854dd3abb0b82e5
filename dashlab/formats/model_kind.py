"""Tells what kind of model a file holds, without running or loading it."""

import zipfile
from enum import Enum
from pathlib import Path

from dashlab.records import limits
from dashlab.records.errors import InputError

FORMATS = "a .py file, a zip of a package, a .pt2, TorchScript, ONNX, or a Hugging Face config.json"
_WEIGHT_SUFFIXES = (".safetensors", ".gguf", ".pt", ".pth", ".bin", ".ckpt", ".npz")


class Kind(Enum):
    PYTHON = "Python file"
    PACKAGE = "zip of Python files"
    EXPORTED = "torch.export program"
    TORCHSCRIPT = "TorchScript archive"
    ONNX = "ONNX graph"
    CONFIG = "Hugging Face config"

    @property
    def is_program(self) -> bool:
        """Whether loading it can run code of its author's."""
        return self not in (Kind.ONNX, Kind.CONFIG)


def holds_a_model(path: Path) -> bool:
    try:
        return bool(model_kind(path))
    except (InputError, OSError):
        return False


def model_kind(path: Path) -> Kind:
    suffix = path.suffix.lower()
    if kind := {".py": Kind.PYTHON, ".onnx": Kind.ONNX, ".json": Kind.CONFIG}.get(suffix):
        return kind
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        if suffix in (".zip", ".pt2"):
            raise InputError(f"{path.name} is truncated or damaged: it is not a whole zip archive.") from None
        members = []
    limits.FILE_BYTES.check(sum(member.file_size for member in members), f"{path.name} is too large once unpacked")
    names = {Path(member.filename).name for member in members}
    if names & {"archive_format", "serialized_exported_program.json"}:
        return Kind.EXPORTED
    if "constants.pkl" in names:
        return Kind.TORCHSCRIPT
    if any(name.endswith(".py") for name in names):
        return Kind.PACKAGE
    if "data.pkl" in names or suffix in _WEIGHT_SUFFIXES:
        raise InputError(
            f"{path.name} holds weights, but not the code that says how they are used. Give the .py file that defines "
            "the nn.Module, its config.json, or an export (.pt2 or ONNX). Their values do not affect memory."
        )
    raise InputError(f"{path.name} is not a model file. dashlab takes {FORMATS}.")
