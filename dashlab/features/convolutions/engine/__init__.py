"""Convolution algorithms, really run against each other."""
