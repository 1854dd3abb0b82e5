"""A run's assumptions as they are shown: each said once, and in the headline if it could change the verdict."""

import re

_PLACE = re.compile(r"(\S+:\d+(?:, in \S+:\d+)?): ")
# The words by which the virtual GPU's assumptions say what kind they are.
_NOT_COVERED, _AT_ITS_BOUND = "not covered", "the largest size that it can have"
_OFFLOADED = "off the GPU"
WOULD_CATCH = (
    "The script would catch an out-of-memory error here. The virtual GPU raises none, so what the script would do "
    "next, such as trying a smaller batch, was not seen."
)


def grouped_assumptions(assumptions: list[str]) -> list[str]:
    """What was assumed at several lines is said once, with those lines."""
    return [f"{text} ({'; '.join(places)})" if places else text for text, places in _places(assumptions).items()]


def decisive_assumption(assumptions: list[str], fails: bool) -> str:
    """A sentence for the headline, or nothing. A size at its bound matters only if the run then does not fit."""
    places = _places(assumptions)
    if fails and WOULD_CATCH in places:
        return (
            "On a GPU the script would catch that error, and may go on with less memory. The prediction does "
            "not show that."
        )
    if left_out := [text for text in places if _NOT_COVERED in text]:
        first = left_out[0]
        what = first[: first.index(_NOT_COVERED) + len(_NOT_COVERED)]
        more = " The assumptions list what else is not covered." if len(left_out) > 1 else ""
        return f"{what}{_users_line(places[first])}, so the real need may differ.{more}"
    if offloaded := [text for text in places if _OFFLOADED in text]:
        where = _users_line(places[offloaded[0]])
        return f"Its device map leaves part of the model off the GPU{where}, so the whole model needs more."
    if fails and (bounded := [text for text in places if _AT_ITS_BOUND in text]):
        where = _users_line(places[bounded[0]])
        return f"A size that depends on values was taken at its largest{where}, so the real need may be less."
    return ""


def _users_line(places: list[str]) -> str:
    return f" ({places[0].partition(', ')[0]})" if places else ""


def _places(assumptions: list[str]) -> dict[str, list[str]]:
    places: dict[str, list[str]] = {}
    for assumption in assumptions:
        found = _PLACE.match(assumption)
        sentence = assumption[found.end() :] if found else assumption
        places.setdefault(sentence, []).extend(found.groups() if found else ())
    return places
