"""Charts of a full card and of replays side by side."""
