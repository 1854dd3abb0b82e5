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
    run_for_real_if_small,
    storage_elements,
    taken_for_channels_last,
)
from dashlab.features.strides.formats.chain import ChainLink, parse_chain
from dashlab.features.strides.records.chains import ChainReport, LinkResult, RunChain
from dashlab.records.tasks import ReportProgress, no_progress


def run_chain(spec: RunChain, progress: ReportProgress = no_progress) -> ChainReport:
    chain, links = spec.chain, parse_chain(spec.chain)
    steps = run_for_real_if_small(chain, links)
    real = not steps.tensors[0].is_meta
    numbered = _numbered_storages(steps, links)
    results = []
    for number, tensor in enumerate(steps.tensors):
        layout, stored, copied = layout_of(tensor), storage_elements(tensor), steps.copied(number)
        window = choose_window(layout, stored, max(stored, steps.tensors[0].numel()), spec.window_at)
        distinct = distinct_elements(layout)
        results.append(
            LinkResult(
                text=links[number - 1].text if number else "x",
                layout=layout,
                copied=copied,
                copied_bytes=layout.bytes if copied else 0,
                storage_bytes=tensor.untyped_storage().nbytes(),
                used_bytes=None if distinct is None else distinct * layout.element_bytes,
                overlaps=(layout.elements > span(layout) or None) if distinct is None else distinct < layout.elements,
                taken_for_channels_last=taken_for_channels_last(layout),
                window=replace(window, held=next(numbered).numpy()[window.addresses].tolist()) if real else window,
                cause=find_cause(chain, links[:number]) if copied else None,
            )
        )
    failure = explain_failure(chain, links, steps) if steps.error else None
    provenance = "measured on CPU" if real else "computed by torch on meta tensors"
    return ChainReport(results, failure, size_effects(chain, links), provenance)


def _numbered_storages(steps: Steps, links: list[ChainLink]) -> Iterator[Tensor]:
    """Each result's storage, had x held 0, 1, 2 and so on. The chain's own dtypes may be too narrow for that."""

    def through(storage: Tensor, like: Tensor) -> Tensor:
        return storage.as_strided(like.shape, like.stride(), like.storage_offset())

    storage = torch.arange(storage_elements(steps.tensors[0]), dtype=torch.int32)
    yield storage
    for number, link in enumerate(links[: len(steps.tensors) - 1], 1):
        if steps.copied(number):
            given, result = through(storage, steps.tensors[number - 1]), steps.tensors[number]
            storage = torch.empty(storage_elements(result), dtype=torch.int32)
            through(storage, result).copy_(given if link.operation == "to" else apply(link, given))
        yield storage
