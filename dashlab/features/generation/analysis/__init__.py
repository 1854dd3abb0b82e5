"""The jobs, the paged cache and the sentences."""
