"""A model as plain data: its options, its inputs, and formulas of its sizes."""
