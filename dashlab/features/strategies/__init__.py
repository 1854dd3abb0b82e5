"""Ways of compiling for changing shapes, and when each pays back."""
