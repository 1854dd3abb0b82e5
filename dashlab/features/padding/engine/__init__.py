"""Counts a model's FLOPs, runs it under padding policies, and times sizes."""
