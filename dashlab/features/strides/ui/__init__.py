"""The views of the strides page."""
