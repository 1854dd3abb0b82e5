"""The lessons, and the jobs that they need."""
