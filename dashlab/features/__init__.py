"""One folder for each feature. docs/architecture.md says what a folder may hold."""
