"""Predicts a job under each change."""
