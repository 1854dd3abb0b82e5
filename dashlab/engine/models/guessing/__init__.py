"""Guesses a module's inputs: starts from what is likely, runs it, and mends the guess by how it failed."""
