"""The views of the padding page."""
