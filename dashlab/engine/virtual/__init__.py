"""A virtual GPU: code that was written for CUDA runs on it with no arithmetic, and its allocations are noted.

`VirtualGpu` changes torch for the whole process, and restores it on leaving. `storage` says what a device tensor is.
Operators are caught under a back end's dispatch key that torch leaves unused, below autograd. The kernels under that
key are registered once for the process, and the key is off outside the context.

The plainer designs fail. Fake tensors on `cuda` abort in autograd on a build without CUDA. A dispatch mode makes
autograd and many operators allocate differently. A function mode turns off the fast paths of torch's layers.

`dispatch`, `results` and `layouts` catch an operator and allocate its results, and `kernels` adds what CUDA allocates
besides. `host` leaves large weights unfilled, and `journal` notes each allocation. `distributed`, `compiler` and
`libraries` are each applied when their library is imported.

A tensor that passes through a Python kernel gains a Python object, and so a reference. Autograd then no longer sums
gradients in place, which `accumulation` restores, and `aten::detach` must never be caught.
"""
