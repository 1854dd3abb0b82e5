"""The commands `buckets`, `padding` and `alignment`."""
