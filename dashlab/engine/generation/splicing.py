"""Puts the tokens that were computed from formulas into the trace of the shortened requests."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dashlab.analysis.law.steps import ComputedSteps, LabelColumns, Outline
from dashlab.engine.formulas.observations import Labels
from dashlab.engine.formulas.steadiness import NoLawError
from dashlab.engine.generation.loop import Loop
from dashlab.records.trace import Interned, Ints, TensorInfo, Trace, ints

_Tensors = dict[TensorInfo | None, int]


class _Rows(NamedTuple):
    size: Ints
    birth: Ints
    death: Ints
    step: Ints
    label: Ints
    tensor: Ints


@dataclass(frozen=True, eq=False)
class Continuation:
    """The rest of a request. `tokens` has a step for each of the loop's lengths, of which the first was traced."""

    loop: Loop
    tokens: ComputedSteps

    def events_so_far(self) -> Ints:
        """After each of the tokens, counting only those that are computed."""
        outlines = map(self.tokens.outline, range(1, len(self.loop.lengths)))
        return ints([0, *(len(outline.order) - outline.setup_events for outline in outlines)]).cumsum()


def spliced(trace: Trace, continuations: list[Continuation], labels: Labels) -> tuple[Trace, list[Ints]]:
    """Also returns, for each continuation, the moment at which each of its tokens ends."""
    cuts = ints(continuation.loop.moments[-1] for continuation in continuations)
    token_ends = [continuation.events_so_far() for continuation in continuations]
    added = ints([0, *(ends[-1] for ends in token_ends)]).cumsum()

    def moved(moments: Ints) -> Ints:
        return moments + added[np.searchsorted(cuts, moments)]

    token_ends = [ends + start for ends, start in zip(token_ends, moved(cuts), strict=True)]
    tensors = {info: code for code, info in enumerate(trace.tensor.values)}
    label = ints(labels.of(trace, np.arange(len(trace)), trace.category))
    traced = _Rows(trace.size, moved(trace.birth), moved(trace.death), trace.step, label, trace.tensor.codes)
    parts, taken = [], 0
    for continuation, ends in zip(continuations, token_ends, strict=True):
        start, end = np.searchsorted(trace.birth, continuation.loop.moments[-2:], side="right").tolist()
        parts.append(_Rows(*(column[taken:end] for column in traced)))
        left = start - taken + np.flatnonzero(trace.death[start:end] > continuation.loop.moments[-1])
        parts += _computed_rows(continuation.tokens, ends, parts[-1], left, tensors)
        taken = end
    parts.append(_Rows(*(column[taken:] for column in traced)))

    rows = _Rows(*map(np.concatenate, zip(*parts, strict=True)))
    named = LabelColumns.of(list(labels.labels), list(labels.stacks))
    whole = replace(
        trace,
        events=trace.events + int(added[-1]),
        size=rows.size,
        birth=rows.birth,
        release=rows.death,
        death=rows.death,
        stream=ints(label.stream for label in labels.labels)[rows.label],
        pool=np.zeros_like(rows.size),
        step=rows.step,
        category=named.category[rows.label],
        phase=named.phase.take(rows.label),
        operator=named.operator.take(rows.label),
        module=named.module.take(rows.label),
        stack=named.stack.take(rows.label),
        tensor=Interned(rows.tensor, list(tensors)),
    )
    return whole, token_ends


def _computed_rows(tokens: ComputedSteps, ends: Ints, before: _Rows, left: Ints, tensors: _Tensors) -> list[_Rows]:
    """`left` holds the rows of `before` that outlive its last token. They now die in the next, and so on."""
    parts, final_deaths, step = [], before.death[left], before.step[-1]
    for index in range(1, len(ends)):
        outline = tokens.outline(index)
        inherited, shift = outline.setup_events, ends[index - 1] - outline.setup_events
        _check_handover(before.label[left], outline)
        before.death[left] = outline.death[:inherited] + shift
        own = slice(inherited, None)
        codes = ints(tensors.setdefault(info, len(tensors)) for info in tokens.tensors(index))
        before = _Rows(
            size=tokens.sizes(index)[own],
            birth=outline.birth[own] + shift,
            death=outline.death[own] + shift,
            step=np.full(len(outline.label) - inherited, step),
            label=outline.label[own],
            tensor=codes[outline.kind[own]],
        )
        left = np.flatnonzero(before.death > ends[index])
        parts.append(before)
    if len(left) != len(final_deaths):
        raise NoLawError("The last token leaves other tensors behind than the third does.")
    before.death[left] = final_deaths
    return parts


def _check_handover(left_labels: Ints, outline: Outline) -> None:
    if not np.array_equal(left_labels, outline.label[: outline.setup_events]):
        raise NoLawError("A token does not free just what the token before it left.")
