"""A run's figures as tables and CSV, for the pages and the report alike."""
