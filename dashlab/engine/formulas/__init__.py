"""Finds a model's law by tracing a few steps.

From shape to shape, a step makes the same allocations in the same order, and only their sizes change. Trying many
shapes cannot find a branch that lies between them, such as `if 700 <= seq <= 703`. So each size that Python reads notes
what is done with it, and each comparison becomes a condition. Steps that took the same path form a region, whose
formulas serve only the shapes that meet all its conditions. A shape that no region covers is traced.

- A use that needs the plain number, such as `range(seq)`, ties the region to that number.
- Sizes 0 and 1, a slice that takes everything, and the first step have regions of their own.
- Nothing is extrapolated, since torch's C++ has thresholds too. A shape must lie between two that were traced in its
  region, in every dimension and in every number that the model gives to torch.
- A kernel's rule is traced by itself in the same way. Write rules with ordinary arithmetic, `cached_unless_tracked` for
  a cache, and `untracked` for a helper that hands sizes to torch. One that reads values without the dispatcher must be
  named in `listening`.

`tracing` observes a step, `regions` and `kernels` make formulas, and `finder` goes on until the shapes are covered, or
200 traces are spent. It may trace shapes outside the stream. Streams of fewer than six steps are only traced. The steps
with the peaks and the first failure are then traced with plain sizes, and any difference drops the law. A fit map,
`dashlab law` and the sliders have their law checked at one shape in the middle.

A model has no law if it keeps a tensor or a size between steps, changes an attribute or a global, reads known values,
draws random numbers in Python or branches on torch's, catches an error, asks about memory or is compiled. The method
has these limits:

- The yes-or-no questions that transformers, bitsandbytes and `torch.nn` ask of values are taken to change their answer
  at most once as a size grows, and to depend on padding only through whether there is any.
- State is sought three objects deep, in the modules' attributes and the globals of the model's own files.
- A compiled extension's branch on a size, or an error that a library catches, is seen only at the traced shapes.

A `Law` is plain data, so the server works with it without torch. It is untrusted until `check_law` has passed it.
"""
