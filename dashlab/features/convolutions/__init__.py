"""Four ways to convolve, timed over sizes."""
