"""Runs jobs in worker processes, with a cache, progress, cancellation and limits."""
