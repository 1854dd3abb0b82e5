"""The views of the fusion page."""
