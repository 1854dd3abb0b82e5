"""Runs `generate()`: a prompt, and then new tokens with a KV cache.

A step is `generate(max_new_tokens=n, min_new_tokens=n, do_sample=False, disable_compile=True)`. transformers never
makes a static cache shorter than the one before.

The prompt and the first three tokens are traced. To a law, each later token is a step with one dimension, the length.
To trace a token in the middle, the sequence is lengthened inside `generate()` once the cache is set up, and the third
token from there is taken. `splicing` puts the computed tokens between the traced ones, and the tokens with the peaks
and the first failure are traced again. Every token is traced in a request for fewer than nine, and in a model that has
no law or whose token does not free just what the one before it left, as under dynamic RoPE past its limit.

Of a log, a prediction takes as many rows as make about 4 million events. The longest prompt, the longest answer and the
longest request are always among them.
"""
