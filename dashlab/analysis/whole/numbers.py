"""Turns the moments of a trace that keeps only some steps into the event numbers of the whole stream."""

from dataclasses import replace
from typing import TypeVar

from dashlab.records.outcomes import FailureFigures, Holders
from dashlab.records.trace import Trace

AtEvent = TypeVar("AtEvent", FailureFigures, Holders)


def with_event_number(figures: AtEvent, trace: Trace) -> AtEvent:
    """For output only, since its `event` is then no longer a moment of the trace."""
    return replace(figures, event=trace.event_number(figures.event))
