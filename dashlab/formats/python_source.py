"""Guesses whether a Python file is a script or a model's file, without running it."""

import ast
import re

_USES_A_GPU = re.compile(r"cuda|\bdevice(_map)?\b|Trainer|[Aa]ccelerat|Fabric|\.backward\(|\.generate\(")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def is_python(text: str) -> bool:
    """A list of numbers or a name parses too, so it must also import or define something."""
    tree = _parsed(text)
    return tree is not None and any(isinstance(node, _DEFINITIONS) for node in tree.body)


def is_script(source: bytes, of_project: bool = False) -> bool:
    """A script does work when it is run. A model's file may try itself out, but then does not use a GPU."""
    if (tree := _parsed(source)) is None:
        return not of_project  # its run says where the syntax is wrong
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    if {"build", "inputs"} <= {function.name for function in functions}:
        return False
    run_at_once = [node for node in tree.body if not isinstance(node, _DEFINITIONS)]
    if not any(map(_does_work, run_at_once)):
        return False
    if _USES_A_GPU.search("\n".join(map(ast.unparse, [*run_at_once, *functions]))):
        return True
    return not (of_project or any(isinstance(node, ast.ClassDef) for node in tree.body))


def defines_a_model(source: bytes) -> bool:
    """A script may instead load one from a library."""
    tree = _parsed(source)
    return tree is not None and any(map(_is_models_definition, ast.walk(tree)))


def _is_models_definition(node: ast.AST) -> bool:
    if isinstance(node, ast.ClassDef):
        return any(not ast.unparse(base).endswith("Dataset") for base in node.bases)
    return isinstance(node, ast.FunctionDef) and node.name == "build"


def _does_work(statement: ast.stmt) -> bool:
    """More than making objects and constants."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return bool(re.search(r"\.cuda\(|device(_map)?=|\.to\(|\.generate\(", ast.unparse(statement)))
    return any(isinstance(node, ast.Call) for node in ast.walk(statement))


def _parsed(source: str | bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
