"""The changes that a plan tries, the search among them, and its sentences."""
