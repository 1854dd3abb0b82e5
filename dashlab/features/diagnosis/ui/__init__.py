"""Advice and comparisons of allocators, on the pages."""
