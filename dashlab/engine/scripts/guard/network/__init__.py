"""Holds back what the script would send, and lets it read."""
