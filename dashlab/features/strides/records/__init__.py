"""Chains of views and a model's copies, as jobs and results."""
