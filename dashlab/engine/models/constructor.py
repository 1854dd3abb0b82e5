"""Calls a class whose argument is an object of settings, as in `GPT(config)`. The object's fields become options."""

import ast
import copy
import inspect
import re
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from typing import Any, get_args

from torch import nn

from dashlab.engine.models.options import arguments_for, options_of, parameters_of, parse_option
from dashlab.records.errors import Flag, InputError
from dashlab.records.models.info import ModelOption, OptionValue

_SETTINGS = re.compile(r"config|cfg|conf$|args$|params$|settings|options|opts?$", re.IGNORECASE)


def is_settings_name(name: str) -> bool:
    return bool(_SETTINGS.search(name))


def settings_names(tree: ast.Module) -> set[str]:
    """The top-level names that may hold settings."""
    names = [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
    names += [ast.unparse(node.targets[0]) for node in tree.body if isinstance(node, ast.Assign)]
    return set(filter(_SETTINGS.search, names))


def takes_settings(tree: ast.Module, name: str) -> bool:
    owners = [node for node in tree.body if getattr(node, "name", None) == name]
    return any(isinstance(n, ast.arg) and _SETTINGS.search(n.arg) for owner in owners for n in ast.walk(owner))


class Constructor:
    def __init__(self, make: Callable[..., Any], name: str, scope: dict[str, Any], texts: dict[str, str]) -> None:
        self._make, self._name, self._texts = make, name, texts
        self.options = options_of(make)
        self._parameter, self._settings = _find_settings(make, name, scope, texts)
        if self._parameter:
            self.options = [option for option in self.options if option.name != self._parameter]
            self._own = {option.name for option in self.options}
            self.options += [option for option in _fields(self._settings) if option.name not in self._own]

    def __call__(self) -> Any:
        if not self._parameter:
            return self._make(**arguments_for(self._make, self._texts, self._name))
        own = {name: text for name, text in self._texts.items() if name in self._own} | {self._parameter: "None"}
        try:
            return self._make(**arguments_for(self._make, own, self._name) | {self._parameter: self._make_settings()})
        except _MissingSettingError as error:
            raise InputError(*error.parts) from None

    def _make_settings(self) -> Any:
        texts = {name: text for name, text in self._texts.items() if name not in self._own | {self._parameter}}
        given = parse_option(ModelOption("", None), self._texts.get(self._parameter, "{}"))
        texts = ({name: str(value) for name, value in given.items()} if isinstance(given, dict) else {}) | texts
        source = self._settings
        if isinstance(source, type) and parameters_of(source):
            return source(**arguments_for(source, texts, source.__name__))
        fields = {option.name: option for option in _fields(source)}
        if unknown := [name for name in texts if name not in fields and source is not None]:
            raise InputError(f"{self._name} has no option {unknown[0]!r}. Its options: {', '.join(fields)}.")
        values = {name: parse_option(fields.get(name, ModelOption(name, None)), text) for name, text in texts.items()}
        if source is None:
            return _Given(self._name, values)
        if is_dataclass(source) and not isinstance(source, type):
            return replace(source, **values)
        settings = source() if isinstance(source, type) else copy.copy(source)
        (settings if isinstance(settings, dict) else vars(settings)).update(values)
        return settings


class _Given(dict[str, Any]):
    """Stands in for settings that are defined elsewhere."""

    def __init__(self, owner: str = "", values: Any = ()) -> None:
        super().__init__(values)
        self.__dict__.update(self, _owner=owner)

    def __missing__(self, name: str) -> Any:
        raise _MissingSettingError(f"{self._owner} needs a value for {name}", Flag(f"--option {name}=VALUE"), ".")

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else self[name]


class _MissingSettingError(InputError, AttributeError):
    """An AttributeError too, so that `getattr(config, name, default)` works."""


def _find_settings(make: Any, owner: str, scope: dict[str, Any], texts: dict[str, str]) -> tuple[str, Any]:
    """The parameter that takes settings, and their class or object: as annotated, else the likeliest in the file."""
    for name, parameter in parameters_of(make).items():
        annotated = (parameter.annotation, *get_args(parameter.annotation))
        kind = next((k for k in annotated if isinstance(k, type) and _holds_settings(k.__name__, k)), None)
        if texts.get(name) in scope and (kind or _SETTINGS.search(name)):
            return name, scope[texts[name]]
        if is_dataclass(parameter.default):
            return name, parameter.default
        if kind and (parameter.default is parameter.empty or name in texts):
            return name, kind
        if _SETTINGS.search(name) and parameter.default is parameter.empty:
            found = {key: value for key, value in scope.items() if _holds_settings(key, value) and key[0] != "_"}
            likeliest = max(found, key=lambda key: _likelihood(key, name, owner), default="")
            return name, found.get(likeliest)
    return "", None


def _likelihood(key: str, parameter: str, owner: str) -> tuple[bool, ...]:
    lower = key.lower()
    return "train" not in lower, lower.startswith((owner.lower()[:3], "model")), key == parameter


def _holds_settings(name: str, value: Any) -> bool:
    if isinstance(value, type):
        return not issubclass(value, nn.Module) and (is_dataclass(value) or bool(_SETTINGS.search(name)))
    is_plain = isinstance(value, Mapping | Namespace) or hasattr(value, "__dict__")
    return is_plain and bool(_SETTINGS.search(name)) and not callable(value) and not inspect.ismodule(value)


def _fields(source: Any) -> list[ModelOption]:
    if source is None or (isinstance(source, type) and parameters_of(source)):
        return options_of(source) if source else []
    source = source() if isinstance(source, type) else source
    values = source if isinstance(source, Mapping) else {**vars(type(source)), **vars(source)}
    return [
        ModelOption(name, value if isinstance(value, OptionValue) else None)
        for name, value in values.items()
        if isinstance(name, str) and not name.startswith("_") and not callable(value)
    ]
