"""Predicts the caches, and measures what a cache holds."""
