"""Views of the current run, which several pages share."""
