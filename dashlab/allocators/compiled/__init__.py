"""The allocators as machine code, for long traces. They must give exactly what the readable ones give.

The readable allocators play about half a million events a second, and these play 10 to 20 million. Each request shifts
a sorted list of the free blocks, so with 10,000 of those they play about a million.

`replay` chooses by how many events the process has been asked for. From 20,000 it loads the code from disk, without
numba. If none is there, it starts compiling at 300,000, and waits for that at a million. `make run` and `dashlab warm`
compile ahead of time. The code is kept in the user's cache folder as `dashlab-replay`, whatever DASHLAB_CACHE_DIR says,
and `store` explains why. It can be deleted at any time.

If numba is missing or compiling fails, the readable allocators do all the work. They also always replay a recording
from its own segments. Under the guard, code on disk is used and none is compiled.
"""
