"""Guesses a module's inputs: starts from what is likely, runs it, and mends the guess by how it failed.

It starts from the arguments' names, the layers' sizes, the given dimensions and comments such as `# x: (B, T, 40)`. It
prefers a guess that keeps the batch as a batch, and takes at most 20 seconds of processor time.
"""
