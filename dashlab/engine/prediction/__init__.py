"""Predicts what a GPU would be asked for, by tracing with tensors that have shapes but no memory."""
