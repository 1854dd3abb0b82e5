"""Finds a model's law by tracing a few steps. docs/formulas.md explains the method."""
