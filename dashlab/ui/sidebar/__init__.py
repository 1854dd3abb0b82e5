"""The sidebar: what to look at, chosen once for every page."""
