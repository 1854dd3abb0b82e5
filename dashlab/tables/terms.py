"""The words that pages and reports use, each with its meaning."""

TERMS = {
    "overhead": (
        "1 − peak requested ÷ peak reserved: the share of reserved memory that tensors never needed at once. At 50%, "
        "twice the need was reserved."
    ),
    "requested": "Bytes that live tensors asked for. No allocator can reserve less than their peak.",
    "rounding": "The bytes by which blocks are larger than the requests that they hold.",
    "reserved": "Bytes taken from the driver: what `nvidia-smi` shows, less the CUDA context.",
    "stranded": "Free bytes that `empty_cache` cannot give back, because a live block shares their segment or page.",
    "releasable": "Free bytes that `empty_cache` would give back.",
    "fragmentation": (
        "Stranded ÷ reserved. A run's figure is taken at its requested peak. Read it together with the "
        "overhead. An idle cache can be nearly all stranded, and do no harm. A cache whose segments are "
        "all too small wastes much, with nothing stranded."
    ),
    "driver calls": "How often the allocator took memory from the driver, which is slow, instead of from its cache.",
    "segment": "One piece of memory taken from the driver. It is cut into blocks, and returned only when all are free.",
    "scratch": "Memory that an operator or the optimizer takes and frees within one call.",
    "activations": "What the forward pass computes, and in the backward pass the gradients of those values.",
    "event": "One allocation, one free, or one call of `empty_cache`.",
}
