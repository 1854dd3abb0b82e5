"""Infers shapes from a symbolic trace, and searches for sizes that fit."""
