"""The jobs about padding and alignment, and their results."""
