"""Layer shapes and fits, worked out and put into words."""
