"""The driver runs a whole job: it plans it, hands out the shards, and writes the summary."""
