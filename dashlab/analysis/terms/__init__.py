"""Reads a law for people: how the peak grows with each dimension, in terms, curves and sentences.

A sum is exact at its own shape, but parts under 0.5% of the peak are not named. Over a range, it holds within 1% at
four round sizes for each doubling, and a round-up counts as a straight line. The model's path is checked at each of the
first 262,144 sizes, so a branch on a single size shows.
"""
