"""Opens a model of any format."""

from dashlab.engine.models.base import Model
from dashlab.engine.models.described import TorchScript
from dashlab.engine.models.exported import ExportedProgram, OnnxModel
from dashlab.engine.models.hugging_face.model import HuggingFace
from dashlab.engine.models.python import load_python
from dashlab.formats.model_kind import Kind, model_kind
from dashlab.records.errors import InputError
from dashlab.records.models.info import Setup
from dashlab.records.specs import Record
from dashlab.workloads import BUILT_IN, model_path

_SELF_DESCRIBING = {Kind.EXPORTED: ExportedProgram, Kind.ONNX: OnnxModel}


def load_model(name_or_path: str, setup: Setup, options: dict[str, str], run: Record | None = None) -> Model:
    """`run` says where it will run, which its top-level code may ask. The default is the CPU."""
    path = model_path(name_or_path)
    kind, run = model_kind(path), run or Record(name_or_path)
    if kind == Kind.CONFIG:
        return HuggingFace(path, setup, options, run)
    if kind in _SELF_DESCRIBING:
        if setup != Setup():
            raise InputError(f"{path.name} is a {kind.value}, which states its own class and inputs.")
        return _SELF_DESCRIBING[kind](path, options)
    if kind == Kind.TORCHSCRIPT:
        return TorchScript(path, setup, options)
    model = load_python(path, setup, options, run, zipped=kind == Kind.PACKAGE)
    if name_or_path in BUILT_IN:
        model.name = name_or_path
    return model
