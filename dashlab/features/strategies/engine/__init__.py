"""Ways to serve changing shapes with torch.compile, really run.

Every strategy serves the same steps: those whose shapes are timed, up to 40, and then one for each shape not yet
reached. A compile's time is that of the call that compiled, less the same call again. Strategies that need the same
path share one compile, and each is charged for it. Paths take turns in timing, and each shape counts by its share of
the stream.

Outputs, and in training the gradients' norms, may differ from eager's by 0.1% of its largest value, or 2% in float16
and 5% in bfloat16. Compiled code draws other random numbers, so a model with dropout is not compared.

The three commonest shapes and those that are checked are always timed, and each other shape counts towards the nearest
timed one. The peak holds the weights, optimizer state, inputs and the most that a step takes, but not a C++ kernel's
own local buffers.
"""
