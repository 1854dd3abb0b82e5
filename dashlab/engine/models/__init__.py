"""Every format that a model can come in, behind one interface."""
