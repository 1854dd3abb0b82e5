"""The ways to make a job smaller, applied with the libraries that users apply them with."""
