"""Batching, buckets and waste, computed from the lengths alone.

The planner is exact, by dynamic programming over the D distinct lengths in O(K · D log D) time and O(K · D) memory. For
images it is exact among buckets whose long side is that of the resized images. With no log, requests are drawn from the
model's shapes, and a fixed size is replaced by a range from an eighth of it.
"""
