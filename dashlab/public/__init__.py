"""What `import dashlab` offers, with the cell magic and the pytest plugin that build on it."""
