"""What leaves the dashboard as a file: the HTML report, and tables as CSV."""
