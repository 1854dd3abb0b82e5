"""Runs that are written by hand, and the figures of one step of training."""
