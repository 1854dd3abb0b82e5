"""Bytes to records and back.

A saved run is a zip archive of one JSON header and int64 NumPy columns, with no pickle inside. It is written
atomically. Later releases open every earlier format, and `tests/data` keeps a file of each. A reader must allow for
missing columns that are optional: those under `whole/`, and those that have a default in `records/trace.py`.

Format 1 has no `assumptions`, no log rows, no formulas, no category for the KV cache, and no `is_script` or `stopped`
in its source. A source without `traits` has its `description` split at its commas. The header's `law` is defined in
`records/law.py`. It is checked on opening: every position is in range, a formula uses only earlier ones, and a step
frees only what it holds.
"""
