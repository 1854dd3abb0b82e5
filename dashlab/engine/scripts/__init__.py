"""Runs an unmodified script, for real or on a virtual GPU, and finds its steps.

Accumulated micro-batches are one step, and so are optimizers that take turns, as in a GAN. With no optimizer, a step
ends with `backward`. A call of `generate` is one step, and so is a decoding loop, for up to 1,024 tokens. Otherwise a
step is one round of calls of the outermost models. A model is a module with parameters. A step's input is the argument
with a usual name such as `input_ids`, or else the first tensor. A real run does not see calls inside a compiled
function, so such steps may lack a shape.

In a script that trains, evaluation makes no steps, and counts with the next step or else the last. It is known by
`no_grad` or `eval()`. Evaluation that comes first may pass the limit on steps if an optimizer exists, or if the code
that can still be reached names `backward`, `optim`, `train` or `fit`.

A script is stopped by an exception, so its `finally` blocks run. If it catches that, it is stopped at its next line. A
file in a package that has relative imports is run as with `-m`.

A direct call of `forward`, or of Lightning's `training_step` and its kin, counts as a call of the model. A call
continues a decoding loop if it gets a single token after a prompt or with a cache, or a sequence that is one token
longer than the last. An evaluation that directly follows the last step is still run, for as many calls as the limit on
steps.

The KV cache is what transformers' cache classes allocate. In a user's own decoder it is what is passed as `past`,
`past_key_values`, `cache` or `kv_cache`, and buffers with names such as `k_cache`.
"""
