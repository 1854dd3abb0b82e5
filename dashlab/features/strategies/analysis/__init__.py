"""How each strategy routes a stream, and what its measurements mean."""
