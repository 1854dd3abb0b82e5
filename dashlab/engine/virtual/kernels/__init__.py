"""What CUDA's kernels allocate besides their results, and the paths that only CUDA takes. A file for each family."""

from dashlab.engine.virtual.kernels import attention, matrices, pointwise

__all__ = ["attention", "matrices", "pointwise"]
