"""Reads a chain such as `x.view(2, 3).t()[0]` into links. The text is parsed and never evaluated."""

import ast
import math
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

from dashlab.features.strides.formats.chain_values import Constant, ValueReader, refuse, write_index
from dashlab.features.strides.records.chains import DTYPES, MOST_ELEMENTS, Chain, Sizes
from dashlab.records.errors import InputError

METHODS = (
    "view", "reshape", "transpose", "t", "permute", "narrow", "select", "squeeze", "unsqueeze", "expand", "flatten",
    "unflatten", "unfold", "diagonal", "as_strided", "flip", "repeat", "contiguous", "clone", "to",
)  # fmt: skip
ALLOWED = f"indexing, T, {', '.join(METHODS)}"
MOST_DIMENSIONS, MOST_LINKS, _MOST_CHARACTERS = 12, 24, 1000
_STATEMENT = re.compile(r"^(return |[\w.]+ ?=(?!=) ?)")  # so that a line can be pasted from a model
_TAKE_CONSTANTS = ("contiguous", "clone", "to")


@dataclass(frozen=True)
class ChainLink:
    operation: str  # a method, "T" or "index"
    text: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


def method(name: str, *args: Any, **kwargs: Any) -> ChainLink:
    written = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
    return ChainLink(name, f".{name}({', '.join(written)})", args, kwargs)


def with_sizes(name: str, sizes: Sizes) -> ChainLink:
    return method(name, *sizes) if sizes else method(name, ())


def indexing(*items: Any) -> ChainLink:
    return ChainLink("index", f"[{', '.join(map(write_index, items))}]", items)


def write_chain(links: list[ChainLink]) -> str:
    return "x" + "".join(link.text for link in links)


def parse_sizes(text: str, what: str = "size") -> Sizes:
    """Reads `4,6`, `8×3×224×224` or `torch.Size([4, 6])`."""
    bare = text.strip().removeprefix("torch.Size").strip("()[], ")
    parts = re.split(r"\s*[,x×*]\s*|\s+", bare, flags=re.IGNORECASE)
    if not all(re.fullmatch(r"\d{1,30}", part, re.ASCII) for part in parts):
        raise InputError(f"Cannot read {text[:60]!r} as the {what}. Write whole numbers from 0 up, such as 4,6.")
    return tuple(map(int, parts))


def check_shape(shape: Sizes, what: str) -> None:
    if len(shape) > MOST_DIMENSIONS:
        raise InputError(f"{what} has {len(shape)} dimensions, and the limit is {MOST_DIMENSIONS}.")
    if math.prod(filter(None, shape)) > MOST_ELEMENTS:
        raise InputError(f"{what} is too large: the limit is 2**50 elements.")


def parse_chain(chain: Chain) -> list[ChainLink]:
    check_shape(chain.size, "x")
    if chain.dtype not in DTYPES:
        raise InputError(f"{chain.dtype!r} is not one of the data types: {', '.join(DTYPES)}.")
    if chain.memory_format == "channels_last" and len(chain.size) not in (4, 5):
        raise InputError(f"channels_last needs a size with 4 or 5 dimensions, not {len(chain.size)}.")
    reader, links = ValueReader(chain.size), []
    try:
        node = _syntax(chain.expression)
        while not (isinstance(node, ast.Name) and node.id == "x"):
            link, node = _last_link(node, reader)
            links.append(link)
    except RecursionError:
        raise InputError("The chain is nested too deeply.") from None
    if len(links) > MOST_LINKS:
        raise InputError(f"The chain has {len(links)} links, and the limit is {MOST_LINKS}.")
    return links[::-1]


def _syntax(text: str) -> ast.expr:
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"The chain has {len(text):,} characters, and the limit is {_MOST_CHARACTERS:,}.")
    text = _STATEMENT.sub("", " ".join(re.sub(r"#.*", "", text).split()))
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(f"x{text}" if text[:1] in ".[" else text, mode="eval").body
    except (SyntaxError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise InputError(f"Cannot read the chain: {reason}. Write one expression, such as x.t().reshape(-1).") from None


def _last_link(node: ast.expr, reader: ValueReader) -> tuple[ChainLink, ast.expr]:
    """The outermost operation, and what it is applied to."""
    match node:
        case ast.Subscript(inner, ast.Tuple(items)) if items:
            return indexing(*map(reader.index, items)), inner
        case ast.Subscript(inner, item):
            return indexing(reader.index(item)), inner
        case ast.Attribute(inner, "T"):
            return ChainLink("T", ".T"), inner
        case ast.Attribute(_, name) if name in METHODS:
            raise InputError(f"{name} is a method, so it needs brackets: .{name}(...).")
        case ast.Call(ast.Attribute(_, "T")):
            raise InputError("T takes no brackets. Write .T or .t().")
        case ast.Call(ast.Attribute(ast.Name("torch"), name)) if name in METHODS:
            raise refuse(node, f"Write it as a method: x.{name}(...).")
        case ast.Call(ast.Attribute(inner, name)) if name in METHODS:
            return _call(name, node, reader), inner
        case ast.Name(name):
            raise InputError(f"The name {name} is not allowed. A chain starts from x, as in x.t().")
    raise refuse(node, f"The allowed operations are {ALLOWED}.")


def _call(name: str, call: ast.Call, reader: ValueReader) -> ChainLink:
    args = reader.sequence(call.args)
    if any(keyword.arg is None for keyword in call.keywords):
        raise InputError("Unpacking with ** is not allowed.")
    kwargs = {str(keyword.arg): reader.value(keyword.value) for keyword in call.keywords}
    values = [*args, *kwargs.values()]
    if name not in _TAKE_CONSTANTS and (constant := next((v for v in values if isinstance(v, Constant)), None)):
        raise InputError(f"{constant} is not allowed in {name}, which takes whole numbers here.")
    # A number would name a GPU.
    if name == "to" and not all(isinstance(value, Constant | bool) for value in values):
        raise InputError("A device is not allowed in to, which takes a dtype, memory_format and copy here.")
    return method(name, *args, **kwargs)
