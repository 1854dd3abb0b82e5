"""The arguments of a module's `forward`, and how described inputs are passed to it."""

import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from torch import nn
from torch.utils._pytree import register_pytree_node

from dashlab.records.models.inputs import TensorSpec, key_of


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Fields(dict[str, Any]):
    """An input whose entries may also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The input has no attribute {name!r}", name=name, obj=self)
        return self[name]

    def to(self, *_: Any, **__: Any) -> Self:
        return self  # its tensors have been moved already


register_pytree_node(
    Fields,
    lambda fields: (list(fields.values()), list(fields)),
    lambda values, keys: Fields(zip(keys, values, strict=True)),
)


@dataclass(frozen=True)
class Forward:
    names: list[str]
    required: list[str]
    positional: list[str]
    annotations: dict[str, Any]
    takes_any_keyword: bool = False

    @classmethod
    def of(cls, module: nn.Module) -> Self:
        if schema := getattr(module.forward, "schema", None):
            names = [argument.name for argument in schema.arguments[1:]]
            return cls(names, [a.name for a in schema.arguments[1:] if not a.has_default_value()], names, {})
        every = inspect.signature(module.forward).parameters.values()
        named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return cls(
            names=[p.name for p in named],
            required=[p.name for p in named if p.default is p.empty],
            positional=[p.name for p in every if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)],
            annotations={p.name: p.annotation for p in named},
            takes_any_keyword=any(p.kind is p.VAR_KEYWORD for p in every),
        )

    def missing_from(self, call: Call) -> list[str]:
        return [name for name in self.required if name not in (*self.positional[: len(call.args)], *call.kwargs)]

    def addressed(self, call: Call) -> Call:
        """What `forward` has no parameters for are the entries of one argument, as in `forward(self, batch)`."""
        if len(call.args) > 1 and len(self.positional) == 1 and self.positional[0] in self.names:
            return Call((call.args,), call.kwargs)
        unknown = [name for name in call.kwargs if name not in self.names + self.positional]
        missing = self.missing_from(call)
        if not unknown or call.args or not self.positional:
            return call
        if missing == self.positional[:1] or (
            not missing and len(unknown) == len(call.kwargs) and not self.takes_any_keyword
        ):
            return Call((Fields(call.kwargs),), {})
        return call

    def call_with(self, specs: list[TensorSpec], values: list[Any]) -> Call:
        args = [value for spec, value in zip(specs, values, strict=True) if not spec.name]
        kwargs: dict[str, Any] = {}
        for name in dict.fromkeys(spec.name for spec in specs if spec.name):
            kwargs[name] = _nested([(s.path, value) for s, value in zip(specs, values, strict=True) if s.name == name])
        call = Call(tuple(args), kwargs)
        if len(specs) > 1:  # a lone keyword that `forward` lacks is more likely a slip
            call = self.addressed(call)
        args, kwargs = list(call.args), call.kwargs
        for name in self.positional[len(args) :]:  # by position where it can, as users call it
            if name not in kwargs:
                break
            args.append(kwargs.pop(name))
        return Call(tuple(args), kwargs)


def _nested(entries: list[tuple[tuple[str, ...], Any]]) -> Any:
    """The dicts and lists that hold each value at its path."""
    if not entries[0][0]:
        return entries[0][1]
    steps = dict.fromkeys(path[0] for path, _ in entries)
    inner = {key_of(step): _nested([(p[1:], value) for p, value in entries if p[0] == step]) for step in steps}
    if all(key.isdecimal() for key in inner):
        return [inner[key] for key in sorted(inner, key=int)]
    return Fields(inner) if any(step.startswith(".") for step in steps) else inner
