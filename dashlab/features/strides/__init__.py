"""How tensors lie in memory, and where a model copies them."""

PRELOAD = ["dashlab.features.strides.engine.playground"]  # its jobs follow typing, so they must start at once
