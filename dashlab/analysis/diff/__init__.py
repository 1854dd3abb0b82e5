"""What accounts for the difference between two runs, or between the ranks of one job."""
