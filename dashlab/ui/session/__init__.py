"""What the server keeps for each visitor: their jobs, their results and their files."""
