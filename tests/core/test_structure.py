"""The rules of docs/architecture.md that import-linter cannot see, and a check that it catches what it should."""

import ast
import importlib
import inspect
import pkgutil
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from importlib.metadata import packages_distributions
from pathlib import Path
from tomllib import loads
from typing import get_type_hints

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dashlab.records.run import Run
from dashlab.records.specs import FollowUp
from dashlab.records.tasks import ReportProgress, Task
from tests.support.places import ROOT

SOURCE = sorted((ROOT / "dashlab").rglob("*.py"))
PAGES = [ROOT / "app.py", *sorted((ROOT / "pages").glob("*.py"))]


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("dashlab", include_external_packages=True, cache_dir=None)


@pytest.fixture(scope="module")
def trees():
    return {path.relative_to(ROOT): ast.parse(path.read_text()) for path in [*SOURCE, *PAGES]}


def subclasses(kind):
    for subclass in kind.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def test_no_folder_has_more_than_twenty_python_files():
    counts = Counter(path.parent for top in ("dashlab", "pages", "tests") for path in (ROOT / top).rglob("*.py"))
    assert {folder: count for folder, count in counts.items() if count > 20} == {}
    assert counts.total() > len(SOURCE) > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_page_reaches_no_torch(graph, page):
    imported = set()
    for node in ast.walk(ast.parse(page.read_text())):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    ours = imported & graph.modules
    reached = imported.union(*map(graph.find_upstream_modules, ours))
    assert "streamlit" in reached
    assert not {name.partition(".")[0] for name in reached} & {"torch", "transformers", "onnx"}


def test_every_task_names_a_function_that_takes_it_and_returns_its_result(graph):
    for module in graph.modules:
        if "records" in module.split("."):
            importlib.import_module(module)
    tasks = [kind for kind in subclasses(Task) if "done_by" in vars(kind) and kind.__module__.startswith("dashlab.")]
    assert len(tasks) == sum(path.read_text().count('done_by = "') for path in SOURCE) > 0
    for kind in tasks:
        function = pkgutil.resolve_name(kind.done_by)
        hints = get_type_hints(function)
        takes = [kind, Run, ReportProgress] if issubclass(kind, FollowUp) else [kind, ReportProgress]
        takes += [Callable[[kind.result_type()], None]] if kind.comes_in_parts else []
        assert [hints[name] for name in inspect.signature(function).parameters] == takes
        assert hints["return"] == kind.result_type()
        if kind.__module__.startswith("dashlab.features."):
            assert function.__module__.split(".")[:3] == kind.__module__.split(".")[:3]
        else:
            assert not function.__module__.startswith("dashlab.features.")


def test_every_package_that_is_imported_is_declared(graph):
    project = loads((ROOT / "pyproject.toml").read_text())["project"]
    texts = [*project["dependencies"], *(text for extra in project["optional-dependencies"].values() for text in extra)]
    declared, providers = {canonicalize_name(Requirement(text).name) for text in texts}, packages_distributions()
    imported = {name for name in graph.modules if not name.startswith("dashlab")} - sys.stdlib_module_names
    assert "torch" in imported
    assert [name for name in imported if not declared & set(map(canonicalize_name, providers[name]))] == []


def test_the_gpu_tests_need_only_what_a_bare_gpu_server_has():
    program = "import sys, tests.conftest, tests.core.engine.test_cuda; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert "dashlab.engine.running.model_run" in loaded
    assert not {"msgspec", "streamlit", "plotly", "pandas", "simpleeval", "tabulate", "transformers"} & set(loaded)


def test_public_classes_have_distinct_names(trees):
    """But for the workloads', which are model files that stand alone."""
    bodies = [tree.body for path, tree in trees.items() if "workloads" not in path.parts]
    names = Counter(node.name for body in bodies for node in body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


PLANTED = [
    ("ui/text.py", "import dashlab.workloads.transformer", "never load torch"),
    ("features/lessons/content/common.py", "import streamlit", "import Streamlit"),
    ("features/padding/analysis/waste.py", "import dashlab.features.sizing.records", "build on others"),
    ("features/padding/helpers.py", "", "Inside a feature, a layer imports only the layers below it"),
]


def test_import_linter_refuses_each_planted_import(tmp_path):
    shutil.copytree(ROOT / "dashlab", tmp_path / "dashlab", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for file, line, _ in PLANTED:
        with (tmp_path / "dashlab" / file).open("a") as planted:
            planted.write(f"{line}\n")
    linted = subprocess.run(
        [Path(sys.executable).with_name("lint-imports")], cwd=tmp_path, capture_output=True, text=True
    )
    assert linted.returncode == 1
    printed = " ".join(linted.stdout.split())
    for file, line, contract in PLANTED:
        module = f"dashlab.{file.removesuffix('.py').replace('/', '.')}"
        assert f"{contract} BROKEN" in printed
        assert (f"{module} -> {line.removeprefix('import ')}" if line else module) in printed
