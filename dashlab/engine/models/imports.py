"""Runs the top level of the user's files, and goes on past an import that fails.

What such an import would have defined is left undefined, and so is whatever is made from it. Nothing stands in for
it, so a model that needs it fails, and `cause_of` gives the import that is at fault.
"""

import __future__

import ast
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from dashlab.engine.models.script import read_statement

_UNDEFINED = "__dashlab_undefined__"  # in a file's globals: for each name, the error of the import that it depends on
_LIBRARIES = (Path(sysconfig.get_path("stdlib")), Path(torch.__file__).parents[1], Path(__file__).parents[2])
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag


@cache
def is_users_file(file: str) -> bool:
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, _LIBRARIES))
    return not installed and not file.startswith("<")


def cause_of(error: BaseException) -> Exception | None:
    """The failed import behind an error about a name, if there is one."""
    if isinstance(error, NameError) and (last := error.__traceback__):
        while last.tb_next:
            last = last.tb_next
        scope = last.tb_frame.f_globals
    elif isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        scope = vars(error.obj)
    else:
        return None
    return _cause_for(error.name, scope)


def is_import_error(error: BaseException | None) -> bool:
    return isinstance(error, ImportError) or bool(error and cause_of(error))


def look_up(name: str, scope: dict[str, Any]) -> Any:
    """A top-level name's value, or None. If a failed import left it undefined, that import's error is raised."""
    if name not in scope and name in scope[_UNDEFINED]:
        raise scope[_UNDEFINED][name]
    return scope.get(name)


def _cause_for(name: str | None, scope: dict[str, Any]) -> Exception | None:
    undefined: dict[str | None, Exception] = scope.get(_UNDEFINED, {})
    return undefined.get(name, undefined.get("*"))


class Importer(Loader):
    def __init__(self) -> None:
        self.trees: dict[Path, ast.Module] = {}  # of the user's files that were imported
        self.failed: list[str] = []  # the modules that could not be
        self._forgiving = True

    @contextmanager
    def installed(self) -> Iterator[None]:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if not (spec and isinstance(spec.loader, SourceFileLoader) and is_users_file(spec.loader.path)):
            return None
        file = Path(spec.loader.path)
        self.trees[file] = ast.parse(file.read_bytes(), file)
        if self._forgiving:
            spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file = Path(str(module.__file__))
        self.run(self.trees[file].body, file, vars(module))

    def run(self, statements: list[ast.stmt], file: Path, scope: dict[str, Any]) -> None:
        flags = compile(ast.Module(statements, []), file, "exec").co_flags & _LAZY_ANNOTATIONS
        scope["__doc__"] = ast.get_docstring(ast.Module(statements, []), clean=False)
        undefined = scope[_UNDEFINED] = {}
        for node in _one_import_each(statements):
            if not isinstance(node, _DEFINITIONS) and (cause := _cause_hidden_in(node, _still_undefined(scope))):
                _undefine(_spoilt_by(node, scope), cause, scope)
                continue
            try:
                with self._running(node):
                    # A package that only annotations name is not needed.
                    exec(
                        compile(ast.Module([node], []), file, "exec", _LAZY_ANNOTATIONS if undefined else flags), scope
                    )
            except Exception as error:
                if not (cause := cause_of(error) or self._failed_import(node, error)):
                    raise
                _undefine(_spoilt_by(node, scope), cause, scope)
            else:
                if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
                    undefined |= sys.modules[_source_of(node, scope)].__dict__.get(_UNDEFINED, {})
        _undefine_what_hides_errors(statements, scope)

    @contextmanager
    def _running(self, node: ast.stmt) -> Iterator[None]:
        """An import inside `try` must fail as usual, so that the file's own fallback is taken."""
        before = self._forgiving
        self._forgiving = before and not any(isinstance(inner, ast.Try | ast.With) for inner in ast.walk(node))
        try:
            yield
        finally:
            self._forgiving = before

    def _failed_import(self, node: ast.stmt, error: Exception) -> Exception | None:
        if isinstance(error, ImportError):
            source = sys.modules.get(error.name or "")
            if source and isinstance(node, ast.ImportFrom) and (cause := _cause_for(node.names[0].name, vars(source))):
                return cause
            self.failed.append(error.name if error.name and not source else _imported_by(node))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self.failed.append(_imported_by(node))
        else:
            return None
        return error


def _one_import_each(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (ast.copy_location(ast.Import([alias]), node) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (ast.copy_location(ast.ImportFrom(node.module, [a], node.level), node) for a in node.names)
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # it would become __doc__
            yield node


def _source_of(node: ast.ImportFrom, scope: dict[str, Any]) -> str:
    return resolve_name("." * node.level + (node.module or ""), scope["__package__"])


def _imported_by(node: ast.stmt) -> str:
    if isinstance(node, ast.ImportFrom):
        return f"{node.module or ''}.{node.names[0].name}".removesuffix(".*")
    return node.names[0].name if isinstance(node, ast.Import) else f"what line {node.lineno} needs"


def _spoilt_by(node: ast.stmt, scope: dict[str, Any]) -> set[str]:
    """The names whose values would be wrong without this statement."""
    if isinstance(node, ast.ImportFrom):
        return {node.names[0].asname or node.names[0].name}
    statement = read_statement(node)
    if not isinstance(node, ast.Import | ast.Expr):
        return statement.sets
    # `import torch.absent` and `torch.manual_seed(absent)` leave torch whole. `quantize(model)` would change the model.
    changed = {name for name in statement.sets if not isinstance(scope.get(name), ModuleType)}
    return changed | {name for name in statement.reads if _is_model(scope.get(name))}


def _is_model(value: object) -> bool:
    return issubclass(value if isinstance(value, type) else type(value), nn.Module)


def _undefine(names: set[str], cause: Exception, scope: dict[str, Any]) -> None:
    for name in names:
        scope.pop(name, None)
        scope[_UNDEFINED][name] = cause


def _still_undefined(scope: dict[str, Any]) -> dict[str, Exception]:
    return {name: cause for name, cause in scope[_UNDEFINED].items() if name not in scope}


def _undefine_what_hides_errors(statements: list[ast.stmt], scope: dict[str, Any]) -> None:
    """`try: fast(x) except Exception: slow(x)` would take the slow path, though the user's own runs do not."""
    causes = _still_undefined(scope)
    definitions = [node for node in statements if isinstance(node, _DEFINITIONS)] if causes else []
    for node in definitions * 2:  # a function may call one that is defined below it
        if read := read_statement(node).reads & set(causes):
            causes[node.name] = causes[min(read)]
    for node in definitions:
        if cause := _cause_hidden_in(node, causes):
            _undefine({node.name}, cause, scope)


def _cause_hidden_in(node: ast.stmt, causes: dict[str, Exception]) -> Exception | None:
    """That of an undefined name which is read where a NameError would be caught."""
    for inner in ast.walk(node) if causes else ():
        if isinstance(inner, ast.Try) and any(map(_catches_name_errors, inner.handlers)):
            for part in (part for line in inner.body for part in ast.walk(line)):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load) and part.id in causes:
                    return causes[part.id]
    return None


def _catches_name_errors(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or bool(re.search(r"\b((Base)?Exception|NameError)\b", ast.unparse(handler.type)))
