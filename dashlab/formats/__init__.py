"""Bytes to records and back.

A saved run is a zip archive of one JSON header and int64 NumPy columns, with no pickle inside. It is written
atomically. Later releases open every earlier format, and `tests/data` keeps a file of each. A reader must allow for
missing columns that are optional: those under `whole/`, and those that have a default in `records/trace.py`.

The columns of `trace/` and `placement/` have a row for each allocation unless they are said to list something else, and
those of `driver/` have one for each call to the driver. Moment 0 is the state when recording began, and moment t is the
state after the t-th event. An allocation is live from its `birth` until just before its `death`, and one that outlives
the recording dies at `events` + 1. `garbage` and `garbage_after_loop` list the births of allocations that were found in
reference cycles. Each of the header's `stacks` lists positions in `frames`, innermost first, and a frame is a file, a
line, a function and the line's text. `choice` holds the allocator's settings.

Format 1 has no `assumptions`, no log rows, no formulas, no category for the KV cache, and no `is_script` or `stopped`
in its source. A source without `traits` has its `description` split at its commas. The header's `law` is defined in
`records/law.py`. It is checked on opening: every position is in range, a formula uses only earlier ones, and a step
frees only what it holds.
"""
