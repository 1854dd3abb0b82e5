"""Searches for advice, compares replays and explains error messages."""
