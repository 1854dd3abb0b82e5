"""Runs `generate()`: a prompt, and then new tokens with a KV cache."""
