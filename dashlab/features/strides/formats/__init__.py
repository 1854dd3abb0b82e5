"""Reads a chain of tensor operations."""
