"""Batching, buckets and waste, computed from the lengths alone."""
