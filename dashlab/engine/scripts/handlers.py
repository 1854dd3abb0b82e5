"""Finds the code that would catch an out-of-memory error, such as a search for the largest batch."""

import ast
import linecache
import re
import sys
import traceback
from types import FrameType

# accelerate asks `should_reduce_batch_size`, and Lightning `is_oom_error`.
_NAMES_THE_ERROR = re.compile(r"out.?of.?memory|(?<![a-z])oom(?![a-z])|reduce_batch_size", re.IGNORECASE)
_PASSED_OVER = ("torch", "dashlab")


def out_of_memory_is_caught() -> bool:
    """Whether the running code lies in a `try` that expects that error and can go on after it."""
    return any(_catches(frame, line) for frame, line in traceback.walk_stack(sys._getframe(1)))


def _catches(frame: FrameType, line: int | None) -> bool:
    if not line or not frame.f_code.co_exceptiontable:
        return False
    if str(frame.f_globals.get("__name__")).partition(".")[0] in _PASSED_OVER:
        return False
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:  # the file has changed since it was loaded
        return False
    return any(
        _goes_on(handler)
        for node in ast.walk(tree)
        if isinstance(node, ast.Try) and node.body[0].lineno <= line <= (node.body[-1].end_lineno or 0)
        for handler in node.handlers
    )


def _goes_on(handler: ast.ExceptHandler) -> bool:
    """One that only explains the error and raises it again does not."""
    leaves_early = any(isinstance(node, ast.Continue | ast.Break | ast.Return) for node in ast.walk(handler))
    always_raises = isinstance(handler.body[-1], ast.Raise) and not leaves_early
    return bool(_NAMES_THE_ERROR.search(ast.unparse(handler))) and not always_raises
