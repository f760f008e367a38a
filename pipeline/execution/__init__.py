"""Runs shards on workers, in this process or on Ray."""
