"""What changes the sense of a run's figures, and so must be said beside them."""
