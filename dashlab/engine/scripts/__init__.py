"""Runs an unmodified script, for real or on a virtual GPU, and finds its steps."""
