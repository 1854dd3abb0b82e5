"""The first screen's box that takes anything, and its three ways in."""
