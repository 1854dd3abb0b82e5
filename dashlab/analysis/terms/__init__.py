"""Reads a law for people: how the peak grows with each dimension, in terms, curves and sentences."""
