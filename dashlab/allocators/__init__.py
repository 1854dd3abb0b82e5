"""Allocator models, their settings, and replay."""
