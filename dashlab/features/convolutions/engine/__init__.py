"""Convolution algorithms, really run and compared."""
