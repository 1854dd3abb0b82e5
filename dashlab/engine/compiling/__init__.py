"""Runs a model under torch.compile."""
