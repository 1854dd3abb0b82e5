"""A prediction of the example script as the parameters of a link, and back.

A link names no path and holds no arguments, since whoever follows it would run them without having chosen to.
"""

from collections.abc import Mapping
from dataclasses import replace

from dashlab.records import limits
from dashlab.records.cards import card_name
from dashlab.records.errors import InputError
from dashlab.records.run_options import parse_as
from dashlab.records.specs import RunScript, RunSpec
from dashlab.ui.sidebar.script import MOST_GPUS, example_script

SCRIPT, _EXAMPLE = "script", "example"
SCRIPT_PARAMETERS = (SCRIPT, "target", "gpus", "steps")


def example_to_query(spec: RunSpec | None) -> dict[str, str]:
    """Empty for anything that these parameters cannot say."""
    if not isinstance(spec, RunScript):
        return {}
    usual, settings = RunScript(example_script().path), {name: getattr(spec, name) for name in SCRIPT_PARAMETERS[1:]}
    if spec != replace(usual, **settings):
        return {}
    return {SCRIPT: _EXAMPLE} | {name: str(value) for name, value in settings.items() if value != getattr(usual, name)}


def example_from_query(query: Mapping[str, str]) -> tuple[RunScript, dict[str, str]]:
    """The prediction, and why each parameter that was left out could not be used."""
    spec, refused = RunScript(example_script().path), {}
    for name, text in query.items():
        try:
            spec = _with_parameter(spec, name, text)
        except InputError as error:
            refused[name] = str(error)
    return spec, refused


def _with_parameter(spec: RunScript, name: str, text: str) -> RunScript:
    if name == SCRIPT:
        if text != _EXAMPLE:
            raise InputError("A link can name only the example script. Choose your own in the sidebar.")
        return spec
    if name == "target":
        return replace(spec, target=card_name(text[:60]))
    if name not in SCRIPT_PARAMETERS:
        raise InputError("A link to a script takes only target, gpus and steps.")
    most = MOST_GPUS if name == "gpus" else limits.STEPS.value
    if not 1 <= (number := parse_as(int, text)) <= most:
        raise InputError(f"It is from 1 to {most:,}.")
    return replace(spec, **{name: number})
