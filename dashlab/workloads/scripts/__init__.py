"""The example script, which the dashboard runs as it would a user's."""
