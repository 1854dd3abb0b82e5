"""The rules by which `oom.diagnose` explains each sort of out-of-memory message."""
