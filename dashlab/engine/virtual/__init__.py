"""A virtual GPU: code that was written for CUDA runs on it with no arithmetic, and its allocations are noted."""
