"""What each kind of KV cache takes, and how many requests fit at once."""
