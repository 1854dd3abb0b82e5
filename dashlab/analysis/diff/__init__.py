"""What accounts for the difference between two runs, or between the ranks of one job.

Lines are paired by their code and their neighbours. A snapshot holds no code, so its lines are paired by function,
operator and size.
"""
