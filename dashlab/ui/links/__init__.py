"""The address bar: an experiment as a link, and back."""
