"""A copy-on-write view of the file system, and the patches that make a script use it."""
