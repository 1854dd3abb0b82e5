"""Charts of storages and of what layouts cost."""
