"""Puts a script where the worker can run it, if that is not where the user has it."""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from dashlab.jobs.folder import Request
from dashlab.jobs.scripts.archives import unpack
from dashlab.records.specs import RunScript


def place_script(spec: RunScript, request: Request) -> tuple[RunScript, str]:
    """Returns the task for the engine, and a prefix that its paths have gained and that results should leave out."""
    if spec.entry:
        place = Path(tempfile.mkdtemp())
        project = unpack(Path(spec.script), place)
        sys.path.append(str(project))  # a script in a subfolder often counts on its project being installed
        return replace(spec, script=str(place / spec.entry), folder=str(project), entry=""), f"{place}{os.sep}"
    if request.hub_folder and not spec.is_module:  # in the sandbox, it could not write beside the original
        place = Path(tempfile.mkdtemp())
        return replace(spec, script=str(shutil.copy(spec.script, place)), folder=""), f"{place}{os.sep}"
    if root := request.moved_under:
        folder = spec.folder and _under(root, spec.folder)
        spec = replace(spec, folder=folder, arguments=[_moved_argument(root, text) for text in spec.arguments])
        spec.working_folder.mkdir(parents=True, exist_ok=True)
    return spec, request.moved_under


def _under(root: str, path: str) -> str:
    return root + os.path.normpath(path)


def _moved_argument(root: str, argument: str) -> str:
    """An absolute path, alone or after `=`, leads to the copy that came with the job."""
    flag, equals, value = ("", "", argument) if argument.startswith("/") else argument.partition("=")
    if value.startswith("/") and os.path.exists(_under(root, value)):  # noqa: PTH110 (never raises)
        return flag + equals + _under(root, value)
    return argument
