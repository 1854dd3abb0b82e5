"""Runs chains of views in torch, times layouts, and finds the copies that a model makes."""
