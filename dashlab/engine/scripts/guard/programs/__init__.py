"""Decides what becomes of each program that the script starts."""
