"""Advice, comparisons and error messages, as plain data."""
