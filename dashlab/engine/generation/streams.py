"""Predicts streams of requests. The prompt and the first tokens of each are traced, and the rest are computed."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from dashlab.allocators.replay import replay
from dashlab.analysis.law.runs import deciding_moments, with_log_rows
from dashlab.analysis.law.steps import ComputedSteps, Outlines
from dashlab.analysis.logged_stream import quick_sample
from dashlab.analysis.opening.kv_cache import with_kv_cache
from dashlab.engine.formulas.finder import LawFinder
from dashlab.engine.formulas.steadiness import NoLawError
from dashlab.engine.generation.loop import TRACED_TOKENS
from dashlab.engine.generation.requests import NEW_TOKENS, can_generate
from dashlab.engine.generation.splicing import Continuation, spliced
from dashlab.engine.generation.tokens import LENGTH, ShortenedRequest, TokenTracer
from dashlab.engine.running.stepper import complete_stream
from dashlab.records import limits
from dashlab.records.errors import InputError
from dashlab.records.run import Run
from dashlab.records.shapes import UNMASKED, ShapeColumns, ShapeStream
from dashlab.records.specs import Record
from dashlab.records.tasks import ReportProgress, no_progress
from dashlab.records.trace import Ints, Shape

_MOST_TRACES = 24  # for one request
_PASSES_FOR_A_REQUEST = 8  # through the model, to find its formulas
# Unless every row of a log is asked for, it is sampled to stay within these.
_QUICK_EVENTS, _QUICK_TRACED_EVENTS = 4_000_000, 150_000
_MOST_EVENTS_OF_A_MODULE = 40  # for a token, on average. A run that is small even so need not be measured first
_ASKED_TO_TRACE = "You asked for every step to be traced."


@dataclass(eq=False)
class _TokenLaw:
    """The formulas of one request's tokens."""

    request: ShortenedRequest
    finder: LawFinder
    outlines: Outlines
    tokens: ComputedSteps
    checked: set[int] = field(default_factory=set)  # the lengths at which a trace has confirmed them


class RequestPredictor:
    """Remembers what it has traced, so that the same requests under another allocator need only a replay."""

    def __init__(self, tracer: TokenTracer, spec: Record) -> None:
        self._tracer, self._spec = tracer, spec
        self._why_traced = _ASKED_TO_TRACE if spec.trace_every_step else ""
        self._beginnings: dict[Hashable, tuple[Run, list[ShortenedRequest]]] = {}
        self._laws: dict[Hashable, _TokenLaw] = {}
        self._events_per_token = 0

    def predict(self, spec: Record, progress: ReportProgress, checks: bool) -> Run:
        """`spec` has the stream and the allocator."""
        if not self._why_traced and can_generate(self._tracer.predictor.module):
            try:
                return self._run(spec, progress, checks, computes=True)
            except NoLawError as error:
                self._why_traced = str(error)
                self._tracer.spoil()
            finally:
                self._tracer.close()
        run = self._run(spec, progress, checks, computes=False)
        if self._why_traced in ("", _ASKED_TO_TRACE):
            return run
        return replace(run, warnings=[*run.warnings, f"Every token was traced, which is slow. {self._why_traced}"])

    def _run(self, spec: Record, progress: ReportProgress, checks: bool, computes: bool) -> Run:
        stream = complete_stream(self._tracer.model, spec.stream)
        logged = stream.count_steps()
        if stream.may_be_sampled:
            stream = self._sampled(stream, computes)
            spec = replace(spec, stream=replace(stream, dimensions=spec.stream.dimensions))
        self._check_size(stream)
        if computes:
            run = self._computed(spec, stream.shapes(), progress, checks)
        else:
            run = self._tracer.predictor.predict(stream.shapes(), progress, spec=spec)
        if stream.count_steps() < logged:
            traits = [*run.source.traits, f"a sample of {stream.count_steps():,} of {logged:,} requests"]
            run = replace(run, source=replace(run.source, traits=traits))
        run = replace(run, assumptions=[each for each in run.assumptions if not _is_about_the_end(each)])
        return with_kv_cache(with_log_rows(run, stream))

    def _sampled(self, stream: ShapeStream, computes: bool) -> ShapeStream:
        each = self._count_events_per_token(stream)

        def is_quick(new_tokens: Ints) -> bool:
            traced = np.minimum(new_tokens, _PASSES_FOR_A_REQUEST) if computes else new_tokens
            return bool(each * new_tokens.sum() <= _QUICK_EVENTS and each * traced.sum() <= _QUICK_TRACED_EVENTS)

        return quick_sample(stream, NEW_TOKENS, is_quick)

    def _check_size(self, stream: ShapeStream) -> None:
        """Refuses at once what would be refused after minutes."""
        tokens = int(stream.columns().sizes[NEW_TOKENS].sum())
        modules = sum(1 for _ in self._tracer.predictor.module.modules())
        if tokens * modules * _MOST_EVENTS_OF_A_MODULE > limits.EVENTS.value:
            events = tokens * self._count_events_per_token(stream)
            if events > limits.EVENTS.value:
                refusal = limits.EVENTS.refusal(f"{tokens:,} new tokens make about {events:,} events")
                raise InputError(f"{refusal} Or take fewer steps, or fewer new tokens.")

    def _count_events_per_token(self, stream: ShapeStream) -> int:
        """Roughly, from the prompt's pass alone."""
        if not self._events_per_token:
            trace = self._tracer.predictor.predict([stream.shape_at(0) | {NEW_TOKENS: 1}]).trace
            self._events_per_token = max(1, trace.events - int(trace.step_bounds[0]))
        return self._events_per_token

    def _computed(self, spec: Record, shapes: list[Shape], progress: ReportProgress, checks: bool) -> Run:
        key = tuple(map(_key_of, shapes)), tuple(spec.stream.notes)
        if key not in self._beginnings:
            self._beginnings[key] = self._tracer.beginnings(shapes, spec, lambda done, text: progress(done / 2, text))
        run, requests = self._beginnings[key]
        laws = []
        for index, request in enumerate(requests):
            progress(0.5 + 0.4 * index / len(requests), f"Tracing the last tokens of request {index + 1}")
            laws.append(self._law_of(request))
        continuations = [Continuation(request.loop, law.tokens) for request, law in zip(requests, laws, strict=True)]
        trace, token_ends = spliced(run.trace, continuations, self._tracer.labels) if laws else (run.trace, [])
        progress(0.9, "Placing the allocations")
        run = replace(
            run,
            trace=trace,
            placement=replay(trace, spec.placed_under),
            computed_tokens=sum(request.loop.new_tokens - TRACED_TOKENS for request in requests),
        )
        if checks:
            progress(0.95, "Checking the peak by a trace")
            for moment in deciding_moments(run) if laws else ():
                self._check_token_at(moment, laws, token_ends)
        return run

    def _law_of(self, request: ShortenedRequest) -> _TokenLaw:
        if (key := (_key_of(request.shape), request.static_length)) not in self._laws:
            self._tracer.request = request
            lengths = np.array(request.loop.lengths)
            columns = ShapeColumns({LENGTH: lengths}, np.full(len(lengths), UNMASKED))
            finder = LawFinder(self._tracer, self._spec, [LENGTH])
            finder.add(request.third_token, first=True)
            finder.cover_all(columns, columns.shape, first=True, most_traces=_MOST_TRACES, progress=no_progress)
            outlines = Outlines(finder.law())
            self._laws[key] = _TokenLaw(request, finder, outlines, ComputedSteps(outlines, columns, first=True))
        return self._laws[key]

    def _check_token_at(self, moment: int, laws: list[_TokenLaw], token_ends: list[Ints]) -> None:
        """A moment in a prompt or in the first tokens was traced in any case."""
        for law, ends in zip(laws, token_ends, strict=True):
            if ends[0] < moment <= ends[-1]:
                length = law.request.loop.lengths[int(np.searchsorted(ends, moment))]
                if length not in law.checked:
                    self._tracer.request = law.request
                    law.finder.check(law.outlines, {LENGTH: length}, first=True)
                    law.checked.add(length)


def _is_about_the_end(assumption: str) -> bool:
    """The loop asks whether a text has ended. That is no assumption here, as the number of new tokens is given."""
    return "generation/utils.py" in assumption and any(text in assumption for text in ("length limit", "to a test"))


def _key_of(shape: Shape) -> Hashable:
    return tuple(shape.items()), tuple(getattr(shape, "lengths", ()))
