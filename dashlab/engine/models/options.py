"""A function's parameters as options, and options' texts as its arguments."""

import ast
import inspect
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

from dashlab.records.errors import Flag, InputError
from dashlab.records.models.info import ModelOption, OptionValue

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # annotations that name something imported only for type checking
        signature = inspect.signature(function)
    return {name: p for name, p in signature.parameters.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def options_of(function: Callable[..., Any]) -> list[ModelOption]:
    """A default that no control can show, such as a list, is left to the function, and can be typed over."""
    options = []
    for name, parameter in parameters_of(function).items():
        choices = list(get_args(parameter.annotation)) if get_origin(parameter.annotation) is Literal else []
        plain = all(isinstance(value, OptionValue) for value in [parameter.default, *choices])
        options.append(ModelOption(name, parameter.default, choices) if plain else ModelOption(name, None))
    return options


def arguments_for(function: Callable[..., Any], texts: dict[str, str], owner: str) -> dict[str, Any]:
    options = {option.name: option for option in options_of(function)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())
    for name in texts:
        if name not in options and not takes_any:
            raise InputError(f"{owner} has no option {name!r}. Its options: {', '.join(options) or 'none'}.")
    parameters = parameters_of(function)
    if missing := [name for name, p in parameters.items() if p.default is p.empty and name not in texts]:
        raise InputError(f"{owner} needs a value for {', '.join(missing)}", Flag(f"--option {missing[0]}=VALUE"), ".")
    arguments = {name: parse_option(options.get(name, ModelOption(name, None)), text) for name, text in texts.items()}
    return {name: _as_annotated(value, parameters.get(name)) for name, value in arguments.items()}


def _as_annotated(value: Any, parameter: inspect.Parameter | None) -> Any:
    """A dict stands for a dataclass of settings."""
    kind = parameter.annotation if parameter else None
    return kind(**value) if kind and isinstance(value, dict) and hasattr(kind, "__dataclass_fields__") else value


def parse_option(option: ModelOption, text: str) -> Any:
    if option.default is None and not option.choices:
        try:
            return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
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
