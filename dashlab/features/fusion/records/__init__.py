"""The compiler's graphs and plans, as plain data."""
