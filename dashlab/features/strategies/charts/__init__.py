"""Charts of the strategies' routes and costs."""
