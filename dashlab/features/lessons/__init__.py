"""Claims about memory, each put to an experiment."""
