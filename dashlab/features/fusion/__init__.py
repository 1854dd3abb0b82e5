"""What torch.compile fuses, and when it compiles again."""
