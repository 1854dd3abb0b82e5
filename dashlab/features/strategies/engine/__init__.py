"""Ways to serve changing shapes with torch.compile, really run."""
