"""Pure functions from a run to what is worth knowing about it."""
