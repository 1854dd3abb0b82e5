"""Plays a stream that is too long to hold as one trace, keeping figures for every step and blocks for a few.

This applies past a million events or 10,000 steps. The trace keeps the first two steps, the last, each one that holds a
peak, the first that fails, and those that reserved the most new memory, up to 200,000 events of them.

`Run.whole` then has every step's figures, and `trace.step` and moments are only positions. Show them through
`step_number`, `event_number` and `stream_steps`, and take counts from the summary. Replay such a run through
`with_allocator`, `from_empty` or `smallest_capacity_of`, and never by `replay(run.trace)`.

The time follows the steps that must be played. Each failure empties the cache, after which every shape is played anew.
"""
