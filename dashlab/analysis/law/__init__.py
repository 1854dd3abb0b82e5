"""Works out steps, traces and runs from a model's law, with no torch."""
