"""Tells a script that only infers from one that trains later, by the code that it can still reach."""

import dis
import inspect
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from dashlab.analysis.owners import is_library_file

_TRAINING_NAMES = {"backward", "optim", "train", "fit"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_NEVER_GO_ON = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")


def training_lies_ahead() -> bool:
    frames = traceback.walk_stack(sys._getframe(1))
    return any(
        _trains(_names_ahead(frame), frame.f_globals, set()) for frame, _ in frames if _is_users(frame.f_globals)
    )


def _is_users(scope: dict[str, Any]) -> bool:
    file = str(scope.get("__file__", ""))
    return bool(file) and not is_library_file(file) and not str(scope.get("__name__")).startswith("dashlab.")


def _names_ahead(frame: FrameType) -> set[str]:
    """In the instructions that can follow the running one. The other branch of an `if` cannot."""
    instructions = list(dis.get_instructions(frame.f_code))
    at_offset = {instruction.offset: index for index, instruction in enumerate(instructions)}
    waiting, reached = [max(index for offset, index in at_offset.items() if offset <= frame.f_lasti)], set()
    while waiting:
        if (index := waiting.pop()) in reached or index == len(instructions):
            continue
        reached.add(index)
        if instructions[index].opcode in _JUMPS:
            waiting.append(at_offset[instructions[index].argval])
        if instructions[index].opname not in _NEVER_GO_ON:
            waiting.append(index + 1)
    names = set()
    for instruction in (instructions[index] for index in reached):
        if instruction.opcode in dis.hasname:
            names.add(instruction.argval)
        elif isinstance(instruction.argval, CodeType):  # a function that is yet to be defined
            names.update(_names_in(instruction.argval))
    return names


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _trains(names: set[str], scope: dict[str, Any], seen: set[FunctionType]) -> bool:
    """Whether the names speak of training, or name a function of the user's that does."""
    if names & _TRAINING_NAMES:
        return True
    functions = [inspect.unwrap(scope[name]) for name in names if type(scope.get(name)) is FunctionType]
    for function in functions:
        if type(function) is FunctionType and function not in seen and _is_users(function.__globals__):
            seen.add(function)
            if _trains(set(_names_in(function.__code__)), function.__globals__, seen):
                return True
    return False
