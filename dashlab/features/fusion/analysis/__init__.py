"""Pure functions of what the compiler decided: guards in words, coverage, folding, differences and sentences."""
