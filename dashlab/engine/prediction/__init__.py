"""Predicts a model's steps, by running them on the virtual GPU."""
