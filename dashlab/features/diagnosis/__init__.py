"""From a failure or a wasteful run to what to change."""
