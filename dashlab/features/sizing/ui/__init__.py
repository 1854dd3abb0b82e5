"""The views of the page about your own model."""
