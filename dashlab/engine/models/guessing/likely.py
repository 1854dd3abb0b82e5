"""The tensors that an input is likely to be, going by its name, the module's layers and the comments in `forward`."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from torch import nn

from dashlab.engine.models.calls import Forward
from dashlab.records.models.inputs import TensorSpec, parse_inputs

_CONVOLVED = {1: "length", 2: "height,width", 3: "depth,height,width"}
_FOR_SEQUENCES = re.compile(
    r"attention|attn|qkv|query|q_proj|former|lstm|gru|rnn|mamba|positional|mixer", re.IGNORECASE
)
_TOKENS, _CLASSES, _IMAGE = "batch,seq:int64", "batch:int64", "batch,3,height,width"
_MASKS = "batch,seq:bool; batch,seq:int64; batch,seq; seq,seq:bool; batch,1,1,seq:bool; batch,seq,seq:bool"
_LAST_RESORTS = (
    f"{_TOKENS}; {_CLASSES}; batch; batch,1; batch,seq; {_IMAGE}; batch,1,height,width; batch,height,width:int64"
)
_SCALARS = {"int": ":int64", "float": ":float32", "bool": ":bool"}
# A word of an input's name, and what such an input is beside a sequence and beside anything else.
_BY_NAME = (
    (r"len(gth)?s?", _CLASSES, _CLASSES),
    (r"(src|tgt|memory|causal)_mask", "seq,seq:bool", "seq,seq:bool"),
    (r"masks?", f"{_MASKS}; None", f"batch,1,height,width; {_MASKS}; None"),
    (r"edge_index", "2,edges:int64", "2,edges:int64"),
    (r"adj\w*", "batch,seq,seq", "batch,batch"),
    (r"start_pos|offset", ":int64", ":int64"),
    (r"cache|past", "None", "None"),
    (r"t|time(steps?)?|sigmas?", f"{_CLASSES}; batch", f"{_CLASSES}; batch"),
    (r"labels?|class(es)?", f"{_TOKENS}; {_CLASSES}", _CLASSES),
    (r"users?|items?|movies?|speakers?|categor(y|ies)", _CLASSES, _CLASSES),
    (r"ids|idx|tokens?|captions?", _TOKENS, _TOKENS),
)


def inputs_of_convolution(channels: int, rank: int) -> list[TensorSpec]:
    sizes = _CONVOLVED[rank]
    transposed = {1: f"; batch,seq,{channels}", 2: f"; batch,seq,{channels},{sizes}"}.get(rank, "")
    return parse_inputs([f"batch,{channels},{sizes}{transposed}"])


def inputs_of_linear(features: int, sequences_first: bool = False) -> list[TensorSpec]:
    both = parse_inputs([f"batch,{features}; batch,seq,{features}"])
    return both[::-1] if sequences_first else both


def inputs_of_embedding() -> list[TensorSpec]:
    return parse_inputs([_TOKENS, _CLASSES])


class Likely:
    def __init__(self, module: nn.Module, forward: Forward) -> None:
        self._module, self._forward, self._source = module, forward, ""
        with suppress(OSError, TypeError):
            self._source = inspect.getsource(module.forward)
        kinds = [getattr(layer, "original_name", type(layer).__name__) for layer in module.modules()]
        self.reads_sequences = any(map(_FOR_SEQUENCES.search, [*kinds, *dict(module.named_modules())]))
        self._is_recurrent = any(re.search("LSTM|GRU|RNN", kind) for kind in kinds[1:])
        by_layer = [specs for layer in module.modules() if (specs := self._inputs_of(layer))]
        # Each layer's usual input comes before any layer's second.
        self.by_layers = list(
            dict.fromkeys(spec for n in (0, 1) for specs in by_layer[:12] for spec in specs[n : n + 1])
        )

    def _inputs_of(self, layer: nn.Module) -> list[TensorSpec]:
        kinds = " ".join([getattr(layer, "original_name", ""), *(base.__name__ for base in type(layer).__mro__)])
        weight = next(layer.parameters(recurse=False), None)
        if weight is None or nn.parameter.is_lazy(weight) or weight.dim() < 2:
            return []
        if re.search(r"\bConvTranspose[123]d\b", kinds):
            usual = inputs_of_convolution(weight.shape[0], weight.dim() - 2)
            point = TensorSpec(("batch", str(weight.shape[0]), *["1"] * (weight.dim() - 2)))
            # A generator's first layer spreads one point over its kernel.
            is_first = weight is next(self._module.parameters())
            return [point, *usual] if is_first and max(getattr(layer, "stride", [2])) == 1 else usual
        if re.search(r"\bConv[123]d\b", kinds):
            return inputs_of_convolution(weight.shape[1] * getattr(layer, "groups", 1), weight.dim() - 2)
        if re.search(r"\b(LSTM|GRU|RNN|MultiheadAttention)\b", kinds):
            return parse_inputs(
                [f"{'batch,seq' if getattr(layer, 'batch_first', 0) else 'seq,batch'},{weight.shape[1]}"]
            )
        if re.search(r"\bEmbedding(Bag)?\b", kinds):
            return inputs_of_embedding()
        if re.search(r"\b(Linear|\w+Cell)\b", kinds):
            return inputs_of_linear(weight.shape[1], self.reads_sequences)
        return []

    def tensors_for(self, place: TensorSpec, others: list[TensorSpec]) -> list[TensorSpec]:
        """For the input that `place` names, the likeliest first."""
        found = list(dict.fromkeys(self._by_name(place.label.lower(), others)))
        if rank := self._rank_in_comments(place.label):
            found.sort(key=lambda spec: len(spec.dims) != rank)
        return [replace(spec, name=place.name, path=place.path) for spec in found]

    def _by_name(self, name: str, others: list[TensorSpec]) -> Iterator[TensorSpec]:
        annotation = self._forward.annotations.get(name)
        if scalar := _SCALARS.get(str(getattr(annotation, "__name__", annotation))):
            yield from parse_inputs([scalar])
        has_sequence = any("seq" in spec.dims for spec in others)
        for words, beside_sequence, otherwise in _BY_NAME:
            if re.search(rf"(^|_)({words})(_ids?|_idx)?$", name):
                yield from parse_inputs([beside_sequence if has_sequence else otherwise])
        if others and self._is_recurrent and re.fullmatch(r"hidden|hx?|h_?0|hc|(hidden_)?states?", name):
            yield from parse_inputs(["None"])
        if re.search(r"(^|_)(im(g|age)s?|pixels?)(\d|_|$)", name):
            yield from (spec for spec in self.by_layers if "height" in spec.dims)
            yield from parse_inputs([_IMAGE])
        if re.fullmatch(r"z|noise|latents?|(\w+_)?(feat(ure)?s|cont|num|dense)", name):
            floats = [spec for spec in self.by_layers if spec.dtype == "float32"]
            yield from floats
            yield from (TensorSpec(spec.dims[:2]) for spec in floats if set(spec.dims[2:]) == {"1"})
        if others and name in ("y", "c") and not has_sequence and parse_inputs([_CLASSES])[0] in self.by_layers:
            yield from parse_inputs([_CLASSES])
        yield from (replace(spec, name="", path=()) for spec in others[:1])
        yield from self.by_layers
        yield from parse_inputs([_LAST_RESORTS])
        if others:
            yield from parse_inputs([":int64; :float32; None"])

    def _rank_in_comments(self, name: str) -> int:
        """As in `x: (B, T, 40)`, or a comment at the end of the line that defines `forward`."""
        sizes = r"[(\[]\s*(?:b|n|bs|bsz|batch\w*)\s*(,[^()\[\]\n]*)[)\]]"
        before = [rf"(?:#|^|\"\"\")\s*{re.escape(name)}\b(?: ?\([\w.]+\))?[^\n=()\[\]]{{0,30}}"]
        if self._forward.required == [name]:
            before.append(r"def forward.*:\s*#\s*")
        found = re.search(f"(?:{'|'.join(before)})(?<=[\\s:#]){sizes}", self._source, re.IGNORECASE | re.MULTILINE)
        return 1 + found[1].rstrip(", ").count(",") if found else 0
