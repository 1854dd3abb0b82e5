"""Predicts a job under each change.

The worker predicts the job, and then forks once for each change, on up to four cores. So each starts with the libraries
loaded and leaves nothing behind. For other cards, the job is predicted once for each generation.
"""
