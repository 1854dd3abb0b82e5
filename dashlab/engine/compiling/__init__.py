"""Runs a model under torch.compile.

In a real run, the stream is first run unrecorded, so the recording holds none of the compiler's own allocations. A
buffer is charged to the last operator that was fused into it, and keeps that owner when Inductor reuses it.
"""
