"""Stride arithmetic, and the words for what torch did with a layout."""
