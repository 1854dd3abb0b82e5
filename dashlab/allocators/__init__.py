"""Allocator models, their settings, and replay.

`caching` is PyTorch's own policy, and `simple` has the four teaching models. Among free blocks of one size, torch 2.11
takes the lowest address, and 2.13 and 2.14 take the oldest segment. 2.12 has an order of its own, and is replayed with
that of 2.13. Settings are read as torch reads them. Keys that do not affect placement are checked and ignored.

The driver behind a replay is ideal: it refuses only what would pass the capacity, and has no fragmentation of its own.
It hands out addresses downward, as real drivers mostly do. Under 2.11's tie-break, a replay with changed settings can
therefore differ slightly from a real run. A private pool keeps its segments until the trace shows that its owner is
gone.

Not modelled: private pools that overflow into one another or never split, the skipped flush during graph capture, a
change of settings in the middle of a run, and `backend:cudaMallocAsync`.

To change a policy, change the readable allocator first and then its namesake in `compiled/source`. The tests hold both
to the reference vectors, and compare them on real snapshots and on random traces.

A request that fails is counted and skipped. A recording replays from its own first state under its own settings. Under
any others, the allocator starts empty and first gets requests for what was already live, in order of address.
"""
