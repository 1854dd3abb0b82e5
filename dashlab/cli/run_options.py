"""The flags of a run's declared options."""

import sys
from argparse import Namespace, _ArgumentGroup
from collections.abc import Callable, Sequence
from typing import Any

from dashlab.records.run_options import RunOption

_SHORT_WORDS = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}  # as Trainer and accelerate spell them


def _counter(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise ValueError(text)
        return int(text)

    return count


def _full_word(text: str) -> str:
    return _SHORT_WORDS.get(text.lower(), text.lower())


def add_option(group: _ArgumentGroup, option: RunOption) -> None:
    offer = option.offer
    settings: dict[str, Any]
    if option.kind is bool:
        settings = {"action": "store_false" if option.default else "store_true"}
    elif option.choices:
        settings = {"type": _full_word, "choices": option.choices}
    else:
        settings = {"type": _counter(offer.least) if option.kind is int else str, "metavar": offer.metavar}
    if offer.bare:
        settings |= {"nargs": "?", "const": offer.bare}
    # With no default of its own, a flag that was given can be told from one that was not.
    group.add_argument(option.flag, dest=option.name, default=None, help=offer.help, **settings)


def option_values(arguments: Namespace, options: Sequence[RunOption]) -> dict[str, Any]:
    """Warns of each flag that was given without the one that it needs."""
    flags = {option.name: option.flag for option in options}
    defaults = {option.name: option.default for option in options}
    values = dict(defaults)
    given = [option for option in options if getattr(arguments, option.name) is not None]
    for option in given:
        value = getattr(arguments, option.name)
        values[option.name] = option.parse(value) if isinstance(value, str) else value
    for option in given:
        if option.offer.needs and values[option.offer.needs] == defaults[option.offer.needs]:
            print(f"dashlab: {option.flag} has no effect without {flags[option.offer.needs]}.", file=sys.stderr)
    return values
