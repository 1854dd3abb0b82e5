"""Plain typed data that every other layer passes around."""
