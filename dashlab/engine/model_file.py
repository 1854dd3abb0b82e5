"""Loads a model file, and reads its options and dimensions from the signatures of `build` and `inputs`."""

import ast
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args, get_origin

import torch

from dashlab.engine.call_sites import frame_at
from dashlab.records.errors import DashlabError, InputError
from dashlab.records.specs import ModelInfo, Option, OptionValue
from dashlab.workloads import model_path

_MODULE_NAME = "dashlab_model"
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class ModelFile:
    def __init__(self, model: str) -> None:
        self.path = model_path(model)
        self.module = ModuleType(_MODULE_NAME)
        self.module.__file__ = str(self.path)
        sys.modules[_MODULE_NAME] = self.module
        sys.path.insert(0, str(self.path.parent))  # as `python model.py` would, so that it can import its neighbours
        with self.blaming_the_file("while loading"):
            code = compile(self.path.read_bytes(), self.path, "exec")
            # A training script must not be run just to learn that it is not a model file.
            if ("*",) not in code.co_consts:
                self._require_functions(lambda name: name in code.co_names)
            exec(code, vars(self.module))
        self._require_functions(lambda name: callable(getattr(self.module, name, None)))
        self.options = {name: _option(parameter) for name, parameter in _parameters(self.module.build).items()}
        parameters = _parameters(self.module.inputs)
        lengths = parameters.pop("lengths", None)
        self.needs_lengths = lengths is not None and lengths.default is lengths.empty
        self.dimensions = {name: p.default if type(p.default) is int else None for name, p in parameters.items()
                           if type(p.default) is int or p.default is p.empty}  # fmt: skip

    def _require_functions(self, has: Callable[[str], bool]) -> None:
        for name in ("build", "inputs"):
            if not has(name):
                raise InputError(
                    f"{self.path.name} has no function {name}(). A model file defines build(), which returns an "
                    "nn.Module, and inputs(), whose parameters are the dynamic dimensions. To record a training "
                    "script, wrap its loop in dashlab.record() and run it with python."
                )

    def describe(self) -> ModelInfo:
        summary = (self.module.__doc__ or "").strip().split("\n\n")[0]
        options = [option for option in self.options.values() if option]
        return ModelInfo(summary, options, self.dimensions, torch.cuda.is_available())

    def parse_options(self, texts: dict[str, str]) -> dict[str, Any]:
        takes_any = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(self.module.build).parameters.values())
        for name in texts:
            if name not in self.options and not takes_any:
                raise InputError(f"{self.path.name} has no option {name!r}. Its options: {_listed(self.options)}.")
        return {name: _parse_option(self.options.get(name), text) for name, text in texts.items()}

    def complete_dimensions(self, given: dict[str, str]) -> dict[str, str]:
        for name in given:
            if name not in self.dimensions:
                raise InputError(
                    f"{self.path.name} has no dimension {name!r}. Its dimensions: {_listed(self.dimensions)}."
                )
        for name, default in self.dimensions.items():
            if default is None and name not in given:
                raise InputError(f"The dimension {name} of {self.path.name} has no default, so it needs a size.")
        return {name: given.get(name, str(default)) for name, default in self.dimensions.items()}

    @contextmanager
    def blaming_the_file(self, when: str) -> Iterator[None]:
        """Turns an error in the model's code into a message with the user's own line."""
        try:
            yield
        except DashlabError:
            raise
        except (Exception, SystemExit) as error:
            place, cause = self._locate(error), f"{type(error).__name__}: {error}"
            if isinstance(error, SyntaxError):
                place, cause = (
                    f"{Path(error.filename or self.path).name}, line {error.lineno}",
                    f"SyntaxError: {error.msg}",
                )
            elif isinstance(error, SystemExit):
                cause = f"It called exit({error.code!r})."
            elif isinstance(error, ModuleNotFoundError):
                cause = f"It imports {error.name}, which is not installed in dashlab's environment."
            raise InputError(f"{place} failed {when}. {cause[:1000]}") from None

    def _locate(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        nearby = [frame for frame in frames if Path(frame.filename).is_relative_to(self.path.parent)]
        own = [f for f in nearby if f.filename == str(self.path) or "site-packages" not in f.filename]
        own = [frame for frame in own if not Path(frame.filename).is_relative_to(Path(__file__).parent)]
        if not own:
            return self.path.name
        frame = frame_at(own[-1].filename, own[-1].lineno or 0, own[-1].name)
        return f"{Path(frame.file).name}, line {frame.line} ({frame.code}),"


def _listed(names: dict[str, Any]) -> str:
    return ", ".join(names) or "none"


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # annotations that name something imported only for type checking
        signature = inspect.signature(function)
    return {name: p for name, p in signature.parameters.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def _option(parameter: inspect.Parameter) -> Option | None:
    """None for a parameter whose default no control can show."""
    default = None if parameter.default is parameter.empty else parameter.default
    choices = list(get_args(parameter.annotation)) if get_origin(parameter.annotation) is Literal else []
    if all(isinstance(value, OptionValue) for value in [default, *choices]):
        return Option(parameter.name, default, choices)
    return None


def _parse_option(option: Option | None, text: str) -> Any:
    if option is None or (option.default is None and not option.choices):
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            return text
    kind = type(option.default)
    named = {str(choice).lower(): choice for choice in option.choices} or (_BOOLEANS if kind is bool else {})
    try:
        return named[text.lower()] if named else kind(text)  # type: ignore[call-arg]
    except (KeyError, ValueError):
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}.get(kind)
        wanted = f"one of {', '.join(map(str, option.choices))}" if option.choices else wanted
        raise InputError(f"The option {option.name} must be {wanted}, not {text!r}.") from None
