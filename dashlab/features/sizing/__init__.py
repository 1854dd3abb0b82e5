"""A model's layer shapes as formulas, and the largest size that fits a card."""
