"""Whether a job fits a card, and which changes would make it fit."""
