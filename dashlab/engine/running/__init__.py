"""Takes a model through its shapes.

Inference is `eval()` under `no_grad`. A training step is forward, loss, backward, optimizer and `zero_grad`, and its
inputs and outputs live until it ends. On CUDA, a step that runs out of memory is marked and the run goes on.

Under accumulation, a prediction traces the first micro-batch, the second and the last. If the second leaves more memory
in use than it found, all are traced.
"""
