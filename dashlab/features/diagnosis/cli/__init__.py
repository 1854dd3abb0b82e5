"""The commands `compare`, `advise` and `oom`."""
