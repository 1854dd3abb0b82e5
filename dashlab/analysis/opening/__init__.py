"""Opens saved runs and snapshots, completes what a snapshot leaves unsaid, and exports one.

A snapshot, plain or gzipped, is read by an unpickler that refuses every global. The rest is inferred:

- The first state: segments are listed as they were at the end, so the driver's calls are undone.
- A block's true size: the rounded request, plus any gap of up to 1 MiB after it in the large pool.
- A forced flush needs evidence: the next request fails; its C++ stack is inside `malloc`; its Python stack is the
  request's own, that line has not just allocated, and no flush there had room to spare; it came just as a device that
  is known to fill would have been full; or flushes with no stacks come at three places, each just as reserved memory
  would pass its peak. Any other flush is replayed as `empty_cache`.
- The capacity: reserved plus free memory at the failure, or the reserved peak if there are only forced flushes.
- A failure was caught if another failure, or a request for over 512 bytes, follows on that device. It was not if it
  left the model's `forward` and at most 1 MiB follows. A caught one leads the headline only if it broke off a pass. A
  failed request's life is unknown, so a replay in which it succeeds frees it at once.
- The torch version: each tie-break is tried, and earlier segments' ages are inferred from the recorded ties.
- Steps: `ProfilerStep` annotations, or else each optimizer step's end, or else each return of the outermost `forward`
  to its first line that allocates. Phases come from the outermost `record_function`, or else the stack.
- Operators and categories come from the stack. Gradients cannot be told from activations until an optimizer allocates.

If the history and the segments contradict each other, whichever is sound alone is shown, with a warning. An export
keeps its provenance, settings, shapes and categories under the key `dashlab`, so a prediction reopens as one.
"""
