"""Picks the statements of a file that its model needs, so that a training script does not train."""

import ast
import dis
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


class Statement(NamedTuple):
    node: ast.stmt
    sets: set[str]  # the global names that it binds, assigns into or calls a method of
    reads: set[str]  # now, or when a function in it is called
    reads_now: set[str]


def needed_statements(tree: ast.Module, wanted: set[str]) -> tuple[list[ast.stmt], list[int]]:
    """The statements to run, and the first lines of those that are left out.

    Imports, definitions and plain constants always stay. So do calls such as `sys.path.insert(...)` among them.
    """
    statements = [read_statement(node) for node in tree.body if not _is_main_guard(node)]
    imported = {name for s in statements if isinstance(s.node, _IMPORTS) for name in s.sets}
    defined = max((i for i, s in enumerate(statements) if s.sets & wanted and not _is_action(s.node)), default=-1)
    needed, kept = set(wanted), set[int]()
    while more := {
        index
        for index, (node, sets, *_) in enumerate(statements)
        if index not in kept
        and sets & needed
        and (not _is_action(node) or (index < defined and sets & needed - imported))
    }:
        kept |= more
        needed = needed.union(*(statements[index].reads for index in more))
        defined = max(defined, *more)

    run, skipped, unset = [], [], set[str]()
    for index, (node, sets, _, reads_now) in enumerate(statements):
        prepares = index < defined and isinstance(node, ast.Expr | ast.If | ast.Try)
        if index in kept or (not reads_now & unset and (prepares or _is_inert(node))):
            run.append(node)
        else:
            skipped.append(node.lineno)
            unset |= sets - imported - needed
    return run, skipped


def read_statement(node: ast.stmt) -> Statement:
    code = compile(ast.Module([node], []), "", "exec")
    sets = _operands(code, "STORE_NAME")
    if not isinstance(node, _DEFINITIONS):
        written = [n for n in ast.walk(node) if isinstance(getattr(n, "ctx", None), ast.Store)]
        written += [n.value.func for n in ast.walk(node) if isinstance(n, ast.Expr) and isinstance(n.value, ast.Call)]
        sets |= {_root(n) for n in written if not isinstance(n, ast.Name)}
    reads = {name for inner in _codes(code) for name in _operands(inner, "LOAD_NAME", "LOAD_GLOBAL")}
    return Statement(node, sets, reads, _operands(code, "LOAD_NAME") if isinstance(node, _DEFINITIONS) else reads)


def _operands(code: CodeType, *operations: str) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname in operations}


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _root(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _is_action(node: ast.stmt) -> bool:
    """Once the model is defined, these use it, and are no part of it."""
    return isinstance(node, ast.Expr | ast.For | ast.While | ast.With)


def _is_inert(node: ast.stmt) -> bool:
    if isinstance(node, _DEFINITIONS + _IMPORTS):
        return True
    return not any(isinstance(inner, ast.Call | ast.While) for inner in ast.walk(node))


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"
