"""Speed and memory, as ratios within one run. Start with `make bench`."""
