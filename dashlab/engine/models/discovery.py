"""Finds the models in Python source without running it, so that a training script is never run by mistake."""

import ast
from pathlib import Path
from typing import NamedTuple

_TORCH_BASES = {"Module", "Sequential", "LightningModule", "PreTrainedModel"}


class Candidate(NamedTuple):
    """A class, a function that returns a module, or a module made at the top level."""

    name: str
    file: Path
    is_root: bool  # a class that no other class uses
    needs_arguments: bool = False
    line: int = 0  # where a top-level module is made
    made_of: frozenset[str] = frozenset()  # the names in that line


def is_model_file(tree: ast.Module) -> bool:
    """Whether `build` and `inputs` are defined or imported at the top level."""
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    imported = {a.asname or a.name for node in tree.body if isinstance(node, ast.ImportFrom) for a in node.names}
    assigned = {name for node in tree.body if isinstance(node, ast.Assign) for name in _names(node.targets[0])}
    return {"build", "inputs"} <= defined | imported | assigned or ("*" in imported and not _classes(tree))


def find_candidates(trees: dict[Path, ast.Module]) -> list[Candidate]:
    classes = [(file, node) for file, tree in trees.items() for node in _classes(tree)]
    modules: dict[str, tuple[Path, ast.ClassDef]] = {}
    for _ in range(3):  # a class may derive from one in a file that is read later
        for file, node in classes:
            bases = {name for base in node.bases for name in _names(base)}
            has_forward = any(isinstance(item, ast.FunctionDef) and item.name == "forward" for item in node.body)
            if "Function" not in bases and (bases & (_TORCH_BASES | set(modules)) or (bases and has_forward)):
                modules[node.name] = file, node
    used = {name for _, node in modules.values() for name in _names(node) - {node.name}}
    found = [
        Candidate(name, file, name not in used and not name.endswith("Loss"), _needs_arguments(node))
        for name, (file, node) in modules.items()
    ]

    def makes_module(value: ast.expr | None) -> bool:
        return isinstance(value, ast.Call) and bool(_names(value.func) & {"nn", "Sequential", *modules})

    for file, tree in trees.items():
        for item in tree.body:
            if isinstance(item, ast.FunctionDef) and any(makes_module(getattr(n, "value", None)) for n in item.body):
                if item.name not in used | {"main", "train", "test"}:
                    found.append(Candidate(item.name, file, is_root=False))
            elif isinstance(item, ast.Assign) and makes_module(item.value) and isinstance(item.targets[0], ast.Name):
                target, made_of = item.targets[0].id, frozenset(_names(item.value))
                is_loss = any(name.endswith("Loss") for name in made_of)
                if not is_loss and target not in {other.name for other in found if other.line}:
                    found.append(Candidate(target, file, is_root=False, line=item.lineno, made_of=made_of))
    return found


def likeliest(candidates: list[Candidate], has_options: bool) -> list[Candidate]:
    """The outermost classes. If the file makes one of them, that one, and with the file's arguments if it needs any."""
    roots = [candidate for candidate in candidates if candidate.is_root]
    made = [(root, module) for root in roots for module in candidates if root.name in module.made_of]
    if len(made) == 1:
        [(root, module)] = made
        return [module if root.needs_arguments and not has_options else root]
    return roots or candidates


def _needs_arguments(node: ast.ClassDef) -> bool:
    inits = (item.args for item in node.body if isinstance(item, ast.FunctionDef) and item.name == "__init__")
    return any(len(arguments.args) - 1 > len(arguments.defaults) for arguments in inits)


def _classes(tree: ast.Module) -> list[ast.ClassDef]:
    return [node for node in tree.body if isinstance(node, ast.ClassDef)]


def _names(node: ast.AST) -> set[str]:
    return {
        n.id if isinstance(n, ast.Name) else n.attr for n in ast.walk(node) if isinstance(n, ast.Name | ast.Attribute)
    }
