"""What padding costs and saves, the best buckets, and alignment."""
