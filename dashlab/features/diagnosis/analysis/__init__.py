"""Searches for advice, compares replays and explains error messages.

Advice replays each change alone, and lists the best of each kind: expandable segments, rounding, `max_split_size_mb`,
`empty_cache` before each step, and the order of the steps. A setting is tried both beside one that is in force and in
its place. After a failure, each category that held a tenth of the tensors gets its usual remedy. A pile is named as the
cause if it makes up over a quarter of the peak.
"""
