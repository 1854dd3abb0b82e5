"""How an option of a run is declared. Its flag, its control in the sidebar and its part of a link all follow."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar, get_args, get_origin

from dashlab.records.errors import InputError

T = TypeVar("T")
_DECLARATION = "run option"


def _always(run: Any) -> bool:
    return True


@dataclass(frozen=True, kw_only=True)
class Offer:
    """How an option is put to the user."""

    help: str  # of its flag
    label: str = ""  # of its control; without one, the sidebar draws none by itself
    about: str = ""  # its control's tooltip, in Markdown
    needs: str = ""  # another option, at whose default this one has no effect
    shown_if: Callable[[Any], bool] = _always  # of the run so far; otherwise the control is hidden
    words: tuple[str, str] | None = None  # for False and True, where the control offers those instead of a switch
    bare: str | None = None  # the value of the flag when it is given none
    metavar: str | None = None
    least: int = 0  # of a count
    read: Callable[[str], str] = str  # checks a text, and gives its usual spelling


def run_option(default: T, offer: Offer) -> T:
    """A field of type `bool`, `int`, `str` or `Literal[...]`. A number is a count, and is never negative."""
    return field(default=default, kw_only=True, metadata={_DECLARATION: offer})


@dataclass(frozen=True)
class RunOption:
    name: str
    kind: Any
    default: Any
    offer: Offer

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    @property
    def flag(self) -> str:
        """A switch that is on by default gets a flag that turns it off."""
        prefix = "--no-" if self.default is True else "--"
        return prefix + self.name.replace("_", "-")

    def parse(self, text: str) -> Any:
        if self.kind is str:
            return text and self.offer.read(text)
        value = parse_as(self.kind, text)
        if self.kind is int and value < self.offer.least:
            raise InputError(
                f"It must be at least {self.offer.least}." if self.offer.least else "It cannot be negative."
            )
        return value

    def applies_to(self, run: Any) -> bool:
        needed = self.offer.needs
        return (not needed or getattr(run, needed) != getattr(type(run), needed)) and self.offer.shown_if(run)


def declared_options(kind: type) -> list[RunOption]:
    """In the order of their declaration, which is that of the help and of the sidebar."""
    declared = [each for each in fields(kind) if _DECLARATION in each.metadata]
    return [RunOption(each.name, each.type, each.default, each.metadata[_DECLARATION]) for each in declared]


def parse_as(kind: Any, value: object) -> Any:
    """Converts text, or a dictionary that holds some, to that type."""
    import msgspec  # which a bare GPU server can do without

    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        raise InputError("This setting does not take that value.") from None
