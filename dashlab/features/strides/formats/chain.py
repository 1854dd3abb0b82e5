"""Reads a chain such as `x.view(2, 3).t()[0]` into links. The text is parsed and never evaluated."""

import ast
import math
import re
import warnings
from dataclasses import replace
from typing import Any

from dashlab.features.strides.formats.chain_links import (
    ATTRIBUTES,
    CASTS,
    ELEMENTWISE,
    INPUT,
    METHODS,
    SORTS,
    SPLITS,
    ChainLink,
    Operand,
    every_link,
    indexing,
    method,
)
from dashlab.features.strides.formats.chain_values import Constant, ValueReader, refuse, write_value
from dashlab.features.strides.records.chains import DTYPES, MOST_ELEMENTS, Chain, Sizes
from dashlab.records.errors import InputError

ALLOWED = f"indexing, comparisons, arithmetic, {', '.join([*ATTRIBUTES, *METHODS])}"
MOST_DIMENSIONS, MOST_LINKS, _MOST_CHARACTERS = 12, 24, 1000
_TAKE_CONSTANTS = ("contiguous", "clone", *CASTS)
_TAKE_TENSORS = ("view_as", "reshape_as", "expand_as", "masked_select", *ELEMENTWISE)
_SORTED_PARTS = ("values", "indices")
_AS_METHODS_NAME_THEM = {"split_size_or_sections": "split_size"}
# Each has its name in Python's `operator`, and its sign.
_OPERATORS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Eq: ("eq", "=="), ast.NotEq: ("ne", "!="), ast.Lt: ("lt", "<"), ast.LtE: ("le", "<="), ast.Gt: ("gt", ">"),
    ast.GtE: ("ge", ">="), ast.BitAnd: ("and_", "&"), ast.BitOr: ("or_", "|"), ast.BitXor: ("xor", "^"),
    ast.Invert: ("invert", "~"), ast.USub: ("neg", "-"), ast.Add: ("add", "+"), ast.Sub: ("sub", "-"),
    ast.Mult: ("mul", "*"), ast.Div: ("truediv", "/"), ast.FloorDiv: ("floordiv", "//"), ast.Mod: ("mod", "%"),
    ast.Pow: ("pow", "**"),
}  # fmt: skip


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
    try:
        links = _LinkReader(chain.size).links(_syntax(chain.expression))
    except (RecursionError, MemoryError):  # Python's parser raises either
        raise InputError("The chain is nested too deeply.") from None
    if (count := len(list(every_link(links)))) > MOST_LINKS:
        raise InputError(f"The chain has {count} links, and the limit is {MOST_LINKS}.")
    return links


def _syntax(text: str) -> ast.expr:
    if len(text) > _MOST_CHARACTERS:
        raise InputError(f"The chain has {len(text):,} characters, and the limit is {_MOST_CHARACTERS:,}.")
    text, hint = " ".join(re.sub(r"#.*", "", text).split()), "Write one expression, such as x.t().reshape(-1)."
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(f"x{text}" if text[:1] in ".[" else text).body
    except (SyntaxError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise InputError(f"Cannot read the chain: {reason}. {hint}") from None
    match statements:  # so that a line can be pasted from a model
        case [ast.Assign([ast.Subscript()]) | ast.AugAssign()]:
            raise InputError(f"Writing into a tensor is not allowed. {hint}")
        case [ast.Expr(value) | ast.Assign(_, value) | ast.Return(ast.expr() as value)]:
            return value
    raise InputError(f"Cannot read the chain. {hint}")


class _LinkReader:
    def __init__(self, size: Sizes) -> None:
        self._values = ValueReader(size)

    def links(self, node: ast.expr, is_whole_chain: bool = True) -> list[ChainLink]:
        links: list[ChainLink] = []
        while not (isinstance(node, ast.Name) and node.id == "x"):
            link, node = self._last_link(node)
            if link.operation in SPLITS + SORTS and link.part is None and (links or not is_whole_chain):
                raise InputError(f"{link.operation} gives several tensors. Choose one, as in {link.text}[0].")
            links.append(link)
        return links[::-1]

    def _last_link(self, node: ast.expr) -> tuple[ChainLink, ast.expr]:
        """The outermost operation, and what it is applied to."""
        match node:
            case ast.Subscript(ast.Call(ast.Attribute(_, name)) as call, item) if name in SPLITS + SORTS:
                if type(part := self._values.index(item)) is not int:
                    raise InputError(f"{name} gives several tensors. Choose one by its number, as in [0].")
                return self._part(call, part, f"[{part}]")
            case ast.Attribute(ast.Call(ast.Attribute(_, name)) as call, which) if (
                name in SORTS and which in _SORTED_PARTS
            ):
                return self._part(call, _SORTED_PARTS.index(which), f".{which}")
            case ast.Subscript(inner, ast.Tuple(items)) if items:
                return indexing(*map(self._index, items)), inner
            case ast.Subscript(inner, item):
                return indexing(self._index(item)), inner
            case ast.Attribute(inner, name) if name in ATTRIBUTES:
                return ChainLink(name, f".{name}"), inner
            case ast.Attribute(_, name) if name in METHODS:
                raise InputError(f"{name} is a method, so it needs brackets: .{name}(...).")
            case ast.Call(ast.Attribute(_, name)) if name in ATTRIBUTES:
                raise InputError(f"{name} takes no brackets. Write .{name} or .t().")
            case ast.Call(ast.Attribute(ast.Name("torch"), "where"), [mask, first, second], []):
                choices = self._tensor_or_number(first), self._tensor_or_number(second)
                text = f"torch.where({INPUT}, {', '.join(map(write_value, choices))})"
                return ChainLink("torch.where", text, choices), mask
            case ast.Call(ast.Attribute(ast.Name("torch"), "where")):
                raise InputError("torch.where takes a mask and two values here, as in torch.where(x > 0, x, 0).")
            case ast.Call(ast.Attribute(ast.Name("torch"), name), [inner, *args], keywords) if name in METHODS:
                return self._call(name, args, keywords), inner
            case ast.Call(ast.Attribute(inner, name), args, keywords) if name in METHODS:
                return self._call(name, args, keywords), inner
            case ast.Compare(left, [op], [right]) | ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._operator(*_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(sign, inner) if type(sign) in _OPERATORS:
                name, written = _OPERATORS[type(sign)]
                return ChainLink(name, f"({written}{INPUT})"), inner
            case ast.BoolOp() | ast.UnaryOp(ast.Not()) | ast.Compare(_, [_, _, *_]):
                raise refuse(node, "Combine masks with &, | and ~, each in its own brackets: (x > 1) & (x < 5).")
            case ast.Name(name):
                raise InputError(f"The name {name} is not allowed. A chain starts from x, as in x.t().")
        raise refuse(node, f"The allowed operations are {ALLOWED}.")

    def _part(self, call: ast.Call, part: int, written: str) -> tuple[ChainLink, ast.expr]:
        link, inner = self._last_link(call)
        return replace(link, text=link.text + written, part=part), inner

    def _operator(self, name: str, sign: str, left: ast.expr, right: ast.expr) -> tuple[ChainLink, ast.expr]:
        if _is_tensor(left) or not _is_tensor(right):
            other = self._tensor_or_number(right)
            return ChainLink(name, f"({INPUT} {sign} {write_value(other)})", (other,)), left
        number = self._values.scalar(left)
        written = f"({write_value(number)})" if number < 0 else write_value(number)
        return ChainLink(name, f"({written} {sign} {INPUT})", (number,), reflected=True), right

    def _index(self, node: ast.expr) -> Any:
        return Operand(self.links(node, is_whole_chain=False)) if _is_tensor(node) else self._values.index(node)

    def _tensor_or_number(self, node: ast.expr) -> Operand | float:
        return Operand(self.links(node, is_whole_chain=False)) if _is_tensor(node) else self._values.scalar(node)

    def _call(self, name: str, nodes: list[ast.expr], keywords: list[ast.keyword]) -> ChainLink:
        if any(keyword.arg is None for keyword in keywords):
            raise InputError("Unpacking with ** is not allowed.")
        read = self._tensor_or_number if name in _TAKE_TENSORS else self._values.value
        args = tuple(map(read, nodes)) if name in _TAKE_TENSORS else self._values.sequence(nodes)
        kwargs = {_AS_METHODS_NAME_THEM.get(str(each.arg), str(each.arg)): read(each.value) for each in keywords}
        values = [*args, *kwargs.values()]
        if name not in _TAKE_CONSTANTS and (constant := next((v for v in values if isinstance(v, Constant)), None)):
            raise InputError(f"{constant} is not allowed in {name}, which takes whole numbers here.")
        # A number would name a GPU.
        if name == "to" and not all(isinstance(value, Constant | bool) for value in values):
            raise InputError("A device is not allowed in to, which takes a dtype, memory_format and copy here.")
        return method(name, *args, **kwargs)


def _is_tensor(node: ast.AST) -> bool:
    """Whether it uses x itself, and not only x's sizes."""
    match node:
        case ast.Name("x"):
            return True
        case ast.Attribute(_, "shape" | "size" | "numel") | ast.Call(ast.Name()) | ast.Slice() | ast.List():
            return False
    return any(map(_is_tensor, ast.iter_child_nodes(node)))
