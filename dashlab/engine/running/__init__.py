"""Takes a model through its shapes."""
