"""Worker groups, and the sweeps that they run: shards through models into consumers."""
