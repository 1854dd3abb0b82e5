"""Counts a model's FLOPs, runs it under padding policies, and times sizes.

Every batch that is run is a full one, since a bucket that this log leaves short will fill in time. With AdamW the first
batch runs twice unless a later one is as large, since the optimizer has no state in the first step. In a sample, a
policy with fixed shapes runs each once, and any other runs the first batch of each shape, its worst included.
"""
