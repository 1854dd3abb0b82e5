"""The operations that a chain may hold, and how each link is written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from dashlab.features.strides.formats.chain_values import write_value
from dashlab.features.strides.records.chains import Sizes

VIEWS = (
    "view", "view_as", "reshape", "reshape_as", "transpose", "swapaxes", "swapdims", "t", "permute", "movedim",
    "moveaxis", "narrow", "select", "squeeze", "unsqueeze", "expand", "expand_as", "broadcast_to", "flatten", "ravel",
    "unflatten", "unfold", "diagonal", "as_strided", "detach",
)  # fmt: skip
SPLITS = ("split", "split_with_sizes", "tensor_split", "hsplit", "vsplit", "dsplit", "chunk", "unbind")
COPIES = ("contiguous", "clone", "flip", "roll", "rot90", "repeat", "repeat_interleave", "tile", "masked_select")
CASTS = ("to", "float", "double", "half", "bfloat16", "long", "int", "bool")
ELEMENTWISE = (
    "eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor", "logical_not", "masked_fill",
    "where", "abs", "relu",
)  # fmt: skip
SORTS = ("sort", "topk")
_COMPUTE = (*ELEMENTWISE, *SORTS, "tril", "triu", "any", "all")
METHODS = (*VIEWS, *SPLITS, *COPIES, *CASTS, *_COMPUTE)
ATTRIBUTES = ("T", "mT")
INPUT = "…"  # stands for a link's input, where the link is written around it and not after it


@dataclass(frozen=True)
class ChainLink:
    operation: str  # a method, an attribute, "index", "torch.where", or a function of Python's `operator`
    text: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    part: int | None = None  # which of several results is taken; the first, if none is named
    reflected: bool = False  # its input is the operator's right side, as in 1 - x

    @property
    def is_operator(self) -> bool:
        return self.text.startswith("(")

    @property
    def is_elementwise(self) -> bool:
        return self.is_operator or self.operation in (*ELEMENTWISE, "torch.where")

    @property
    def computes(self) -> bool:
        """Whether it makes new values, where the others only move those that they are given."""
        return self.is_elementwise or self.operation in _COMPUTE

    @property
    def operands(self) -> list["Operand"]:
        return [value for value in (*self.args, *self.kwargs.values()) if isinstance(value, Operand)]

    @property
    def selects_by_mask(self) -> bool:
        return self.operation in ("index", "masked_select") and bool(self.operands)


@dataclass(frozen=True)
class Operand:
    """A further tensor that a link takes, such as a mask. It is a chain from x too."""

    links: list[ChainLink]

    def __repr__(self) -> str:
        return write_chain(self.links)


def every_link(links: Sequence[ChainLink]) -> Iterator[ChainLink]:
    for link in links:
        yield link
        for operand in link.operands:
            yield from every_link(operand.links)


def method(name: str, /, *args: Any, **kwargs: Any) -> ChainLink:
    written = [*map(write_value, args), *(f"{key}={write_value(value)}" for key, value in kwargs.items())]
    return ChainLink(name, f".{name}({', '.join(written)})", args, kwargs)


def with_sizes(name: str, sizes: Sizes) -> ChainLink:
    return method(name, *sizes) if sizes else method(name, ())


def indexing(*items: Any) -> ChainLink:
    written = [_bare(item) if isinstance(item, Operand) else write_value(item) for item in items]
    return ChainLink("index", f"[{', '.join(written)}]", items)


def write_chain(links: Sequence[ChainLink]) -> str:
    text = "x"
    for link in links:
        text = link.text.replace(INPUT, text) if INPUT in link.text else text + link.text
    return text


def _bare(operand: Operand) -> str:
    """Without the brackets around its last operator."""
    return repr(operand)[1:-1] if operand.links and operand.links[-1].is_operator else repr(operand)
