"""Logs of lengths and image sizes, in any usual format."""
