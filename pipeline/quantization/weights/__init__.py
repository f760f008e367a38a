"""From real weights to codes."""
