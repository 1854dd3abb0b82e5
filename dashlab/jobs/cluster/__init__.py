"""Runs jobs on the workers of a Dask cluster, each of which hands them to its own `Machine`."""
