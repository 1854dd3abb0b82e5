"""Explains a failing view or a copy by experiment: changes the chain, runs it again, and sees what helps."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from torch import Tensor

from dashlab.features.strides.analysis.arithmetic import follow_resize, storage_order, unmergeable, without_merging
from dashlab.features.strides.engine.links import Steps, layout_of, run_links
from dashlab.features.strides.formats.chain_links import ChainLink, method, with_sizes, write_chain
from dashlab.features.strides.formats.chain_values import Constant
from dashlab.features.strides.records.chains import Chain, ChainFailure, Fix, SizeEffect, Sizes
from dashlab.records.errors import InputError

_CONTIGUOUS = method("contiguous")
_DEPEND_ON_LAYOUT = ("view", "view_as", "reshape", "reshape_as", "flatten", "ravel", "contiguous")


def find_cause(chain: Chain, links: list[ChainLink]) -> int | None:
    """The link to blame for the last one's failure or copy: the earliest after which `contiguous()` would spare it."""
    cause = None
    if links[-1].operation in _DEPEND_ON_LAYOUT:
        for after in reversed(range(len(links))):
            if run_links(chain, [*links[:after], _CONTIGUOUS, *links[after:]]).outcome(len(links) + 1) != "view":
                break
            cause = after
    return cause


def explain_failure(chain: Chain, links: list[ChainLink], steps: Steps) -> ChainFailure:
    failed = len(steps.tensors)
    link, given = links[failed - 1], steps.tensors[-1]
    target = _view_target(chain, links[:failed])
    if target is None:
        return ChainFailure(link.text, str(steps.error))
    cause = find_cause(chain, links[:failed])
    fixes: list[Fix] = []
    for change, fixed_links, caveat in _candidates(links[:failed], given, target, cause):
        tried, expression = run_links(chain, fixed_links), write_chain(fixed_links + links[failed:])
        extra_bytes = max(0, tried.copied_bytes - steps.copied_bytes)
        if tried.error is None and all(expression != fix.expression for fix in fixes):
            fixes.append(Fix(change, expression, extra_bytes, caveat))
    fixes.sort(key=lambda fix: (bool(fix.caveat), fix.copied_bytes))
    return ChainFailure(link.text, str(steps.error), unmergeable(layout_of(given), target), cause, fixes)


def _view_target(chain: Chain, links: list[ChainLink]) -> Sizes | None:
    """The shape that the last link asks for, if it is a view that only strides stand in the way of."""
    if links[-1].operation not in ("view", "view_as"):
        return None
    steps = run_links(chain, [*links[:-1], _CONTIGUOUS, links[-1]])
    return None if steps.error else tuple(steps.tensors[-1].shape)


def _candidates(
    links: list[ChainLink], given: Tensor, target: Sizes, cause: int | None
) -> Iterator[tuple[str, list[ChainLink], str]]:
    *before, view = links
    reshape = method("reshape", *view.args) if view.args and view.operation == "view" else with_sizes("reshape", target)
    yield "Use reshape, which copies only when it must", [*before, reshape], ""
    yield "Call contiguous() before the view", [*before, _CONTIGUOUS, view], ""
    for position, link in enumerate(before):
        if link.operation in ("clone", "to") and cause is not None and position >= cause:
            ordered = method(
                link.operation, *link.args, **link.kwargs | {"memory_format": Constant("contiguous_format")}
            )
            fixed_links = [*before[:position], ordered, *links[position + 1 :]]
            yield f"Let {link.operation} put the elements in order as it copies", fixed_links, ""
    if cause is not None:
        where = f"right after {links[cause - 1].text}" if cause else "on x"
        yield f"Call contiguous() {where}", [*links[:cause], _CONTIGUOUS, *links[cause:]], ""
    if apart := without_merging(layout_of(given), target):
        yield "Keep those dimensions apart", [*before, with_sizes("view", apart)], "the shape is different"
    in_order = with_sizes("permute", storage_order(given.stride()))
    yield "Merge them in the storage's order", [*before, in_order, view], "the elements come in another order"


def size_effects(chain: Chain, links: list[ChainLink]) -> list[SizeEffect]:
    """Tries each dimension of x at size 1, or at 2 if it is 1. Sizes written in the chain follow it."""
    if any(link.operands for link in links):  # the sizes that are written in those would not follow
        return []
    steps = run_links(chain, links)
    links = links[: len(steps.tensors)]
    shapes = [tuple(tensor.shape) for tensor in steps.tensors]
    if steps.error and (target := _view_target(chain, links)):
        shapes.append(target)
    watched = [number for number in range(1, len(shapes)) if links[number - 1].operation in _DEPEND_ON_LAYOUT]
    effects = []
    for dim, size in enumerate(chain.size if watched and 0 not in chain.size else ()):
        other = replace(chain, size=(*chain.size[:dim], 2 if size == 1 else 1, *chain.size[dim + 1 :]))
        with suppress(InputError):  # doubled, it may be past the limit
            resized = _resize(other, links[: watched[-1]], shapes)
            tried = run_links(other, resized)
            other = replace(other, expression=write_chain(resized))
            for number in watched:
                outcome = tried.outcome(number)
                if outcome == "fails" and not _view_target(other, resized[:number]):
                    break
                if outcome != steps.outcome(number):
                    effects.append(SizeEffect(dim, number, outcome, other))
                    break
    return effects


def _resize(chain: Chain, links: list[ChainLink], old_shapes: list[Sizes]) -> list[ChainLink]:
    resized: list[ChainLink] = []
    for link, old_input, old_output in zip(links, old_shapes, old_shapes[1:], strict=False):
        if link.operation in ("view", "reshape", "unflatten", "expand"):
            new_input = tuple(run_links(chain, resized).tensors[-1].shape)
            link = _resize_link(link, old_input, new_input, old_output)
        resized.append(link)
    return resized


def _resize_link(link: ChainLink, old_input: Sizes, new_input: Sizes, old_output: Sizes) -> ChainLink:
    if link.operation == "expand":
        added = len(old_output) - len(old_input)
        triples = zip(old_input, new_input, old_output[added:], strict=False)
        return with_sizes("expand", (*old_output[:added], *(new if old == out else out for old, new, out in triples)))
    target = follow_resize(old_input, new_input, old_output)
    return link if target is None else with_sizes("reshape" if link.operation == "reshape" else "view", target)
