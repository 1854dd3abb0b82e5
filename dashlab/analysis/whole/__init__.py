"""Plays a stream that is too long to hold as one trace, keeping figures for every step and blocks for a few."""
