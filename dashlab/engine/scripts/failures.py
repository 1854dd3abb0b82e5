"""Says how a script failed, at the user's own line."""

import sys
import traceback
from pathlib import Path

from dashlab.analysis.owners import is_library_file
from dashlab.records.errors import DashlabError
from dashlab.records.specs import RunScript

_GUARD = f"{Path(__file__).parent}/guard/"
_DASHLAB = f"{Path(__file__).parents[2]}/"
_NO_CUDA = ("not compiled with CUDA", "no NVIDIA driver", "No CUDA GPUs are available")


def print_as_python_would(error: BaseException) -> None:
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        return
    report = traceback.TracebackException.from_exception(error)
    _drop_own_frames(report)
    report.print()


def _drop_own_frames(report: traceback.TracebackException) -> None:
    """The innermost stays if it is the virtual GPU's, since the fault may lie there."""
    kept = [frame for frame in report.stack if not frame.filename.startswith(_DASHLAB)]
    if kept and (last := report.stack[-1]) is not kept[-1] and not last.filename.startswith(_GUARD):
        kept.append(last)
    report.stack[:] = kept
    for earlier in filter(None, (report.__cause__, report.__context__)):
        _drop_own_frames(earlier)


def failure_sentence(error: BaseException, spec: RunScript) -> str:
    place = _users_line(error) or spec.name
    if isinstance(error, SystemExit):
        if isinstance(error.code, int):
            return f"{place} exited with status {error.code}."
        return _ended(f"{place} exited: {str(error.code).removeprefix(f'{sys.executable}: ')[:1000]}")
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return _ended(f"{Path(error.filename).name}, line {error.lineno}, failed. SyntaxError: {error.msg}")
    if isinstance(error, DashlabError):
        cause = str(error)
    else:
        cause = "".join(traceback.format_exception_only(error)).strip()[:1000]
    sentence = _ended(f"{place} failed. {cause}")
    is_upload = not (spec.folder or spec.entry)
    if is_upload and isinstance(error, ModuleNotFoundError | FileNotFoundError):
        sentence += " If that is a file of your project, give a zip of the project or the script's path."
    if isinstance(error, ModuleNotFoundError):
        return f"{sentence} The script runs in dashlab's environment, so its packages must be installed there."
    if not spec.predict and any(sign in cause for sign in _NO_CUDA):
        return f"{sentence} It asks for a GPU, and torch finds none. 'dashlab predict' needs none."
    return sentence


def _ended(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def _users_line(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not (is_library_file(f.filename) or f.filename.startswith(("<", _DASHLAB)))]
    if not own:
        return ""
    return f"{Path(own[-1].filename).name}, line {own[-1].lineno} ({(own[-1].line or '')[:200]}),"
