"""Runs a chain in torch, and reports what each link did."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from dashlab.features.strides.analysis.arithmetic import distinct_elements, span
from dashlab.features.strides.analysis.window import choose_window
from dashlab.features.strides.engine.causes import explain_failure, find_cause, size_effects
from dashlab.features.strides.engine.links import (
    Steps,
    apply,
    layout_of,
    masks_of,
    run_for_real_if_small,
    storage_elements,
    taken_for_channels_last,
)
from dashlab.features.strides.formats.chain import parse_chain
from dashlab.features.strides.formats.chain_links import CASTS, ChainLink
from dashlab.features.strides.records.chains import Chain, ChainReport, LinkResult, Parts, RunChain, Window
from dashlab.records.tasks import ReportProgress, no_progress

_PARTS_LISTED = 8


def run_chain(spec: RunChain, progress: ReportProgress = no_progress) -> ChainReport:
    chain, links = spec.chain, parse_chain(spec.chain)
    steps = run_for_real_if_small(chain, links)
    real = not steps.tensors[0].is_meta
    numbered = _numbered_storages(chain, steps, links)
    results = []
    for number, tensor in enumerate(steps.tensors):
        layout, stored, copied = layout_of(tensor), storage_elements(tensor), steps.copied(number)
        window = choose_window(layout, stored, max(stored, steps.tensors[0].numel()), spec.window_at)
        if real and any(link.computes for link in links[:number]):
            window = _with_values(window, tensor)
        elif real:
            window = replace(window, held=next(numbered).numpy()[window.addresses].tolist())
        distinct = distinct_elements(layout)
        results.append(
            LinkResult(
                text=links[number - 1].text if number else "x",
                layout=layout,
                copied=copied,
                copied_bytes=steps.new_bytes(number),
                storage_bytes=tensor.untyped_storage().nbytes(),
                used_bytes=None if distinct is None else distinct * layout.element_bytes,
                overlaps=(layout.elements > span(layout) or None) if distinct is None else distinct < layout.elements,
                taken_for_channels_last=taken_for_channels_last(layout),
                window=window,
                cause=find_cause(chain, links[:number]) if copied else None,
                computed=copied and links[number - 1].computes,
                parts=_parts(steps.parts[number], links[number - 1]) if number in steps.parts else None,
            )
        )
    failure = explain_failure(chain, links, steps) if steps.error else None
    provenance = "measured on CPU" if real else "computed by torch on meta tensors"
    return ChainReport(results, failure, size_effects(chain, links), provenance)


def _parts(tensors: tuple[Tensor, ...], link: ChainLink) -> Parts:
    return Parts(len(tensors), (link.part or 0) % len(tensors), list(map(layout_of, tensors[:_PARTS_LISTED])))


def _with_values(window: Window, tensor: Tensor) -> Window:
    values = tensor.as_strided([storage_elements(tensor)], [1], 0)[window.addresses].tolist()
    texts = [("T" if value else "F") if isinstance(value, bool) else _short(value) for value in values]
    rising = dict.fromkeys(text for _, text in sorted(zip((value.real for value in values), texts, strict=True)))
    ranks = {text: rank for rank, text in enumerate(rising)}
    return replace(window, held=[ranks[text] for text in texts], values=texts)


def _short(value: complex) -> str:
    """Whole numbers stay exact while they fit in a cell."""
    return f"{value.real:.0f}" if abs(value.real) < 1e7 and value == round(value.real) else f"{value:.3g}"


def _numbered_storages(chain: Chain, steps: Steps, links: list[ChainLink]) -> Iterator[Tensor]:
    """Each result's storage, had x held 0, 1, 2 and so on. The chain's own dtypes may be too narrow for that."""

    def through(storage: Tensor, like: Tensor) -> Tensor:
        return storage.as_strided(like.shape, like.stride(), like.storage_offset())

    storage = torch.arange(storage_elements(steps.tensors[0]), dtype=torch.int32)
    yield storage
    for number, link in enumerate(links[: len(steps.tensors) - 1], 1):
        if steps.copied(number):
            given, result = through(storage, steps.tensors[number - 1]), steps.tensors[number]
            storage = torch.empty(storage_elements(result), dtype=torch.int32)
            masks = masks_of(chain, link) if link.selects_by_mask else []
            same_order = link.operation in CASTS or link.operation == "reshape_as"
            through(storage, result).copy_(given.reshape(result.shape) if same_order else apply(link, given, masks))
        yield storage
