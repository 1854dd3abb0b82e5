"""Finds the source lines whose tensors pile up from step to step."""
