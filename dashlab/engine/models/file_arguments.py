"""Reads the arguments that a file gives its model's class, as in `Net(width=512)`, without running that code."""

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple


class ClassCall(NamedTuple):
    line: int
    known: dict[str, Any]  # the arguments that are constants, or names of constants
    unknown: dict[str, str]  # the others, as code


def calls_of(name: str, parameters: list[str], tree: ast.Module) -> list[ClassCall]:
    nodes = list(_outside_classes(tree))
    constants = _assigned_once(nodes)
    calls = []
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == name:
            given = dict(zip(parameters, node.args, strict=False))
            given |= {keyword.arg or ast.unparse(keyword): keyword.value for keyword in node.keywords}
            call = ClassCall(node.lineno, {}, {})
            for key, value in given.items():
                code = ast.unparse(value)
                try:
                    constant = ast.literal_eval(constants.get(code, value))
                except (ValueError, TypeError):
                    if key != "device":
                        call.unknown[key] = code
                else:
                    call.known.update(constant if key.startswith("**") else {key: constant})
            calls.append(call)
    return calls


def _outside_classes(node: ast.AST) -> Iterator[ast.AST]:
    """What a function returns is left out too, since that function is a model of its own to choose."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.ClassDef | ast.Return):
            yield child
            yield from _outside_classes(child)


def _assigned_once(nodes: list[ast.AST]) -> dict[str, ast.expr]:
    bound = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    bound += [node.arg for node in nodes if isinstance(node, ast.arg)]
    assigned = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    return {name: value for name, value in assigned.items() if bound.count(name) == 1}
