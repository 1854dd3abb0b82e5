"""Turns an exception from a model's code into a message that points at the user's own line."""

import traceback
from pathlib import Path

from dashlab import workloads
from dashlab.engine.models.imports import cause_of
from dashlab.engine.recording.call_sites import frame_at
from dashlab.records.errors import Flag, InputError, NeedsValuesError

_NEEDS_VALUES = {"DataDependentOutputException", "DynamicOutputShapeException", "GuardOnDataDependentSymNode"}
_NO_FAKE_KERNEL = ("UnsupportedOperatorException", "not supported for tensor subclasses", "FakeTensor", "Meta tensors")
_PACKAGES = {"cv2": "opencv-python", "PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml"}
RUN_FOR_REAL = (" Run it for real instead", Flag("without --predict"), ".")
_OURS = Path(__file__).parents[2]


def explain(error: BaseException, name: str, code_folder: Path, when: str) -> InputError:
    if failed_import := cause_of(error):
        needed = f" The model needs that import for {getattr(error, 'name', '')}."
        return InputError(*explain(failed_import, name, code_folder, "while loading").parts, needed)
    # An exported graph adds a traceback for each module that it was in.
    words = str(error).partition("\n\nWhile executing %")[0]
    place, cause = _locate(error, code_folder) or name, f"{type(error).__name__}: {words}"
    if type(error).__name__ in _NEEDS_VALUES:
        return NeedsValuesError(
            f"{place} depends on the values in a tensor {when}, and a prediction has only shapes.", *RUN_FOR_REAL
        )
    if any(sign in cause for sign in _NO_FAKE_KERNEL):
        return NeedsValuesError(f"{place} needs real tensors {when} ({cause[:200]}).", *RUN_FOR_REAL)
    if isinstance(error, SyntaxError):
        place, cause = f"{Path(error.filename or name).name}, line {error.lineno}", f"SyntaxError: {error.msg}"
    elif isinstance(error, SystemExit):
        cause = f"It called exit({error.code!r})."
    elif isinstance(error, ModuleNotFoundError) and error.name:
        package = _PACKAGES.get(top := error.name.partition(".")[0], top)
        cause = (
            f"It imports {error.name}, which is not installed in dashlab's environment. Install {package} there, or, "
            "if it is a file of yours, give a zip that holds both."
        )
    elif "not compiled with CUDA" in cause or "no NVIDIA driver" in cause:
        cause = "It asks for a CUDA device, and torch finds none here."
        return InputError(f"{place} failed {when}. {cause} A prediction", Flag("--predict"), " needs none.")
    elif isinstance(error, ImportError) and "relative import" in cause:
        cause = "It imports from its own package. Give a zip of the package, or its path in a folder with __init__.py."
    return InputError(f"{place} failed {when}. {cause[:1000]}")


def _locate(error: BaseException, code_folder: Path) -> str:
    def is_own(file: Path) -> bool:
        if file.is_relative_to(_OURS):
            return file.parent == workloads.FOLDER
        return file.is_relative_to(code_folder) and "site-packages" not in file.relative_to(code_folder).parts

    own = [frame for frame in traceback.extract_tb(error.__traceback__) if is_own(Path(frame.filename))]
    if not own:
        return ""
    frame = frame_at(own[-1].filename, own[-1].lineno or 0, own[-1].name)
    return f"{Path(frame.file).name}, line {frame.line} ({frame.code}),"
