"""Opens saved runs and snapshots, completes what a snapshot leaves unsaid, and exports one."""
