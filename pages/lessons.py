"""Teach me, with experiments that I can change."""
