"""Charts of batches, policies and alignment."""
