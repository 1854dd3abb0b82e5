"""Puts the guard in force in a Python process that the script has started. Python imports this from PYTHONPATH."""

import importlib
import os
import sys
import traceback
from pathlib import Path


def _join_guard(folder: str) -> None:
    sys.path.insert(0, str(Path(__file__).parents[6]))
    try:
        importlib.import_module("dashlab.engine.scripts.guard.entering").join(folder)
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # Python would report the error and then run the program unguarded
    del sys.path[0]


def _import_the_hidden_one() -> None:
    """The environment may have a sitecustomize of its own."""
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = this


if "DASHLAB_GUARD" in os.environ:
    _join_guard(os.environ["DASHLAB_GUARD"])
_import_the_hidden_one()
