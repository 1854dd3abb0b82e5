"""How two runs, or the ranks of one job, differ. The fields are keys of the command line's JSON."""
