"""Records every allocation of code that really runs."""
