"""What commands and Python calls answer about a run, as data and as plain lines."""
