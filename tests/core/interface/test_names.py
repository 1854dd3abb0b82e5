"""The flags, routes, links, variables and Python calls that releases have offered."""

import argparse
import ast
import inspect
import tomllib

import pytest

import dashlab
from dashlab.features.lessons.content.topics import LESSONS
from dashlab.formats.run_writer import save_run
from dashlab.main import build_parser
from dashlab.public.pytest_plugin.job import _memory_mark
from dashlab.records.cards import CARDS
from dashlab.records.models.info import ModelInfo
from dashlab.records.specs import Describe, Replay
from dashlab.ui.links.query import from_query, to_query
from dashlab.workloads import BUILT_IN
from tests.core.interface.conftest import pinned
from tests.support.builders import one_a_step, run_of
from tests.support.places import ROOT
from tests.support.site import open_site, pages_of


def commands():
    (subparsers,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    return subparsers.choices


def ways_to_write(action):
    """Such as `--autocast`, `--autocast VALUE` and `--autocast=bfloat16`."""
    for flag in action.option_strings:
        if action.nargs in (0, "?"):
            yield flag
        if action.nargs != 0:
            yield f"{flag} VALUE"
        if isinstance(action, argparse._AppendAction):
            yield f"{flag} VALUE {flag} VALUE"
        yield from (f"{flag}={choice}" for choice in action.choices or ())


def test_commands_keep_their_flags(assert_keeps):
    offered = []
    for command, parser in commands().items():
        offered += [f"{command} {text}" for action in parser._actions for text in ways_to_write(action)]
    assert_keeps("flags", offered)


@pytest.mark.parametrize("call", pinned("shortest-calls"))
def test_a_command_needs_no_more_arguments_than_it_did(call):
    assert callable(build_parser().parse_args(call.split()[1:]).command)


def test_workloads_cards_and_lessons_keep_their_names(assert_keeps, runner):
    offered = [*(f"card {name}" for name in CARDS), *(f"lesson {lesson.slug}" for lesson in LESSONS)]
    for model, job in {model: runner.submit(Describe(model)) for model in BUILT_IN}.items():
        info = job.result()
        offered += [f"workload {model} shape.{name}" for name in info.dimensions]
        offered += [f"workload {model} option.{option.name}" for option in info.options]
        offered += [f"workload {model} option.{o.name}={choice}" for o in info.options for choice in o.choices]
    assert_keeps("names", offered)


def test_routes_and_their_tabs_stay(assert_keeps, runner, monkeypatch, tmp_path):
    site, offered = open_site(runner, monkeypatch, tmp_path), []
    for route, file in pages_of(monkeypatch).items():
        site.switch_page(file).run()
        offered += [route, *(f"{route}?view={tab.label}" for tab in site.tabs)]
    assert_keeps("routes", offered)


@pytest.mark.parametrize("parameter", pinned("links"))
def test_a_links_parameter_still_sets_the_experiment(runner, parameter):
    name, _, text = parameter.partition("=")
    info = runner.submit(Describe("transformer")).result()
    with_gpu = ModelInfo(**vars(info) | {"cuda_available": True})
    run, choice, refused = from_query("transformer", {name: text}, with_gpu)
    assert refused == {}
    assert to_query(Replay(run, choice))[name] == text


def test_environment_variables_are_still_read(assert_keeps):
    nodes = (node for path in (ROOT / "dashlab").rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    names = {text for text in texts if text.startswith("DASHLAB_") and text.isidentifier()}
    assert_keeps("environment", names - {"DASHLAB_GUARD"})  # which only dashlab's own processes pass on


def ways_to_call(name, function):
    """How each parameter can be passed."""
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate(parameters, 1):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes {each.name} as argument {position}"
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield f"{name} takes {each.name} by name"
        if each.kind == each.VAR_KEYWORD:
            yield f"{name} takes any name"


NOT_OFFERED = {"running", "groups"}


def test_python_calls_keep_their_signatures(assert_keeps, tmp_path):
    recording = dashlab.record(tmp_path / "run.dashlab")
    recording.step()  # neither needs more arguments than this
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    offered = [*ways_to_call("record", dashlab.record), *ways_to_call("step", recording.step)]
    offered += ways_to_call("chunk_loss", dashlab.chunk_loss)
    offered += [f"dashlab has {name}" for name in dashlab.__all__ if getattr(dashlab, name)]
    for name in ("predict", "load", "diff", "load_ipython_extension"):
        offered += ways_to_call(name, getattr(dashlab, name))
    dashlab.record(), dashlab.predict().step()  # nor do these
    save_run(run_of(one_a_step([1])), tmp_path / "run.dashlab")
    result = dashlab.load(tmp_path / "run.dashlab")
    returned = {"record()": recording, "predict()": dashlab.predict(), "a result": result}
    for owner, value in (returned | {"advice": result.advise(), "a diff": dashlab.diff(result, result)}).items():
        for name in set(dir(value)) - NOT_OFFERED:
            if not name.startswith("_"):
                offered.append(f"{owner} has {name}")
                if inspect.isfunction(getattr(type(value), name, None)):
                    offered += ways_to_call(f"{name} of {owner}", getattr(value, name))
    offered += [f"a result's table has {column}" for column in result.to_pandas()]
    offered += ways_to_call("the marker", _memory_mark)
    assert_keeps("python", [*offered, *(f"installs the command {name}" for name in scripts)])
