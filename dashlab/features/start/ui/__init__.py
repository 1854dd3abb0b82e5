"""The box and the ways in, at the top of the overview."""
