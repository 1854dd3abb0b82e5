"""The rules by which `oom.diagnose` explains each sort of out-of-memory message.

The first diagnosis that fits is given. The thresholds are judgement, and not measurement.

- `refused_despite_free_memory`: over 64 MiB more than the request was free.
- `other_process`: over a quarter of the card is held outside this allocator. On a card of 6 GiB or less, the context
  and a display can take that much, so it needs listed processes, or over half of the card and over 1.5 GiB.
- `fragmentation`: at least 2% of the card is cached, and with the free memory it would hold the request. In a
  `memory_summary()`, over a quarter of the reserved memory and over 64 MiB is stranded.

Whenever tensors hold half of the card, the advice includes using less, and the traceback decides how. torch prints two
decimals, so each comparison allows for the rounding. A message that was cut short gets a cause only if its remaining
figures show one.

If listed processes hold over a tenth of the card and the request would have fitted without them, `truly_full` says so.
Apple's GPU is full when PyTorch's memory, Metal's own and the request reach the limit that
PYTORCH_MPS_HIGH_WATERMARK_RATIO sets. On an Intel GPU that seems to have had room, a request of 4 GiB or more is named
as the likely cause, since some of them refuse those.
"""
