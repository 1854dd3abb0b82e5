"""Turns a watched step into ranked findings, each traced back to the operator that made the layout."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

from dashlab.features.strides.analysis.arithmetic import storage_order
from dashlab.features.strides.analysis.copy_sentences import name_place
from dashlab.features.strides.analysis.sentences import format_tuple, kind_of, merge_reasons
from dashlab.features.strides.engine.calls import ModelCall
from dashlab.features.strides.engine.causes import explain_failure, find_cause
from dashlab.features.strides.engine.holders import Kept
from dashlab.features.strides.engine.layout_copies import LayoutCopy, layout_copies
from dashlab.features.strides.engine.lineage import LineageNode, recipe_for
from dashlab.features.strides.engine.links import CHANNELS_LAST, run_links, taken_for_channels_last
from dashlab.features.strides.engine.watcher import FailedView
from dashlab.features.strides.formats.chain_links import ChainLink, method, with_sizes
from dashlab.features.strides.records.copies import CallPlace, LayoutFinding, OperatorCall
from dashlab.records.sizes import format_size

_ASKED_FOR = ("aten::contiguous", "aten::clone", "aten::to", "aten::copy_")
_RESHAPES = ("aten::reshape", "aten::reshape_as", "aten::flatten", "aten::ravel")
_REARRANGED = {
    "repeats": "It stores the same elements again. Where the next operator can broadcast, expand needs no copy.",
    "reorders": "It only puts the elements in another order, and copies them all to do so.",
}


class _Case(NamedTuple):
    key: Hashable  # the same for those that are added up
    bytes: int
    explain: Callable[[], LayoutFinding]  # runs experiments, so it is done once for a key


class Findings:
    def __init__(self, owners: list[ModelCall]) -> None:
        self._owners = owners
        self.calls = list(dict.fromkeys(owners))
        self._copies = {call: list(layout_copies(call)) for call in self.calls}

    def operators(self, most: int) -> list[OperatorCall]:
        return [
            OperatorCall(
                **asdict(call.place),
                module=call.site.module,
                phase=call.phase,
                inputs=[node.layout for node in call.inputs[:8]],
                outputs=[node.layout for node in call.outputs[:8]],
                copied_bytes=sum(copy.bytes for copy in self._copies[call]),
            )
            for call in self.calls[:most]
        ]

    def copies(self) -> list[LayoutFinding]:
        def cases() -> Iterator[_Case]:
            for call, copies in self._copies.items():
                alike: Counter[Hashable] = Counter()  # tells apart two operands that lie the same way
                for copy in copies:
                    key = call.place, call.phase, storage_order(copy.source.layout.stride), copy.of_temporary
                    alike[key] += 1
                    yield _Case((key, alike[key]), copy.bytes, partial(self._copy, call, copy))

        return _ranked(cases())

    def kept_alive(self, kept: Iterable[Kept]) -> list[LayoutFinding]:
        made = [(self._owners[each.view.operator or 0], each) for each in kept]
        return _ranked(_Case(call.place, each.idle_bytes, partial(self._kept, call, each)) for call, each in made)

    def channels_last_lost(self) -> list[LayoutFinding]:
        lost = [(call, given) for call in self.calls if (given := self._loses_channels_last(call))]
        return _ranked(
            _Case(call.place, call.outputs[0].layout.bytes, partial(self._lost, call, given)) for call, given in lost
        )

    def failed_view(self, failed: FailedView) -> LayoutFinding | None:
        """None if it failed for its sizes rather than its strides."""
        call, link = self._owners[failed.operator], with_sizes("view", failed.target)
        given = call.parts[-1][0].inputs[0]
        recipe = recipe_for(given)
        steps = run_links(recipe.start, [*recipe.links, link])
        pairs = explain_failure(recipe.start, [*recipe.links, link], steps).unmergeable if steps.error else []
        if not pairs:
            return None
        maker = self._cause(given, link)
        reason = (
            f"{_origin_sentence(call, given, maker)} {' '.join(merge_reasons(given.layout, pairs))} "
            f"reshape would work, and copy {format_size(given.layout.bytes)}."
        )
        return self._finding(call, given, maker, reason, link)

    def _copy(self, call: ModelCall, copy: LayoutCopy) -> LayoutFinding:
        if copy.of_temporary:
            return self._finding(call, copy.source, call, "The operator rearranges a result of its own.")
        if copy.link is None or copy.purpose != "strides":
            return self._finding(call, copy.source, call, _REARRANGED[copy.purpose], *filter(None, [copy.link]))
        maker = self._cause(copy.source, copy.link)
        how = (
            "The code asks for this copy"
            if call.name in _ASKED_FOR
            else "No view has that shape, so it copies"
            if call.name in _RESHAPES
            else "The operator makes this copy by itself"
        )
        return self._finding(
            call, copy.source, maker, f"{how}. {_origin_sentence(call, copy.source, maker)}", copy.link
        )

    def _kept(self, call: ModelCall, kept: Kept) -> LayoutFinding:
        layout = kept.view.layout
        until = "after the step has ended" if kept.outlives_step else "while later operators allocate"
        stored = format_size(kept.view.storage_elements * layout.element_bytes)
        advice = "Keep a clone() of it instead"
        if layout.contiguous:
            advice += "; contiguous() would not copy it"
        reason = f"A view of {format_size(layout.bytes)} keeps {stored} alive {until}. {advice}."
        return self._finding(call, kept.view, self._maker(kept.view.ancestry()[0]), reason)

    def _loses_channels_last(self, call: ModelCall) -> LineageNode | None:
        if call.phase != "forward" or not call.outputs or not any(seen.made_storage for seen, _ in call.parts):
            return None
        result = call.outputs[0].layout
        if result.channels_last or not result.contiguous or len(result.shape) < 4:
            return None
        # A shuffle of channels goes through views of five dimensions before it copies.
        through_views = call.name in _ASKED_FOR + _RESHAPES
        for given in call.inputs:
            sources = given.ancestry() if through_views else [given]
            if not given.layout.contiguous and any(node.layout.channels_last for node in sources):
                return given
        return None

    def _lost(self, call: ModelCall, given: LineageNode) -> LayoutFinding:
        if given.layout.channels_last and not taken_for_channels_last(given.layout) and (maker := self._maker(given)):
            reason = (
                f"{name_place(maker.place)} moved nothing, but left the strides {format_tuple(given.layout.stride)}. "
                "torch guesses the format from every stride, even a size-1 dimension's, and no longer sees it."
            )
            return self._finding(call, given, maker, reason)
        mixed = any(n.layout.contiguous and not n.layout.channels_last and len(n.layout.shape) > 3 for n in call.inputs)
        reason = (
            "Its inputs are in both formats, and the default one wins." if mixed else "It returns the default layout."
        )
        if call.name in _ASKED_FOR:
            reason = f"It asks for the default layout. {_keeping_channels_last(given)}"
        maker = self._maker(given)
        if any(copy.purpose == "strides" for copy in self._copies[call]):
            return self._finding(call, given, maker, reason, method("contiguous"))
        return self._finding(call, given, maker, reason)

    def _cause(self, given: LineageNode, link: ChainLink) -> ModelCall | None:
        recipe = recipe_for(given)
        cause = find_cause(recipe.start, [*recipe.links, link])
        return self._maker(given if cause is None else recipe.makers[cause])

    def _maker(self, node: LineageNode) -> ModelCall | None:
        return None if node.operator is None else self._owners[node.operator]

    def _finding(
        self, call: ModelCall, node: LineageNode, maker: ModelCall | None, reason: str, *last: ChainLink
    ) -> LayoutFinding:
        made_by: CallPlace | None = maker.place if maker else None
        return LayoutFinding(
            **asdict(call.place),
            bytes=node.layout.bytes,
            count=1,
            module=call.site.module,
            phase=call.phase,
            layout=node.layout,
            made_by=made_by,
            reason=reason,
            chain=recipe_for(node).chain(*last),
        )


def _keeping_channels_last(given: LineageNode) -> str:
    """A format is for one number of dimensions, and a view on the way may have changed that."""
    rank = len(next(node for node in given.ancestry() if node.layout.channels_last).layout.shape)
    argument = f"memory_format={CHANNELS_LAST[rank]}"
    if len(given.layout.shape) == rank:
        return f"Pass {argument}."
    return f"Once the result has {rank} dimensions again, contiguous({argument}) restores it, with a second copy."


def _origin_sentence(call: ModelCall, given: LineageNode, maker: ModelCall | None) -> str:
    if maker is None:
        return f"The tensor is {kind_of(given.layout)} as it arrives: an input or a weight."
    if maker is call:
        return "The operator broadcasts or reorders the tensor itself."
    return f"The layout comes from {name_place(maker.place)}."


def _ranked(cases: Iterable[_Case]) -> list[LayoutFinding]:
    groups: dict[Hashable, list[_Case]] = {}
    for case in cases:
        groups.setdefault(case.key, []).append(case)
    added = [
        replace(group[0].explain(), bytes=sum(case.bytes for case in group), count=len(group))
        for group in groups.values()
    ]
    return sorted(added, key=lambda finding: -finding.bytes)
