"""A lesson's sentences as the page sets them."""

import re

_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:[KMG]iB|[µm]s)\b)")


def with_units_joined(text: str) -> str:
    """So that no line ends between a figure and its unit."""
    return _BEFORE_UNIT.sub("\N{NO-BREAK SPACE}", text)
