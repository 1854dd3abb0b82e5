"""Finds the source lines whose tensors pile up from step to step.

It judges by the trend, so one collection or one freed batch does not clear a line. A pile is garbage if the collector
is what frees it, and a cache if its line keeps tensors for new shapes and never twice for one shape. Only shapes that
recur can show that. With too few of them, the verdict is a leak, and says that a cache would look the same.
"""
