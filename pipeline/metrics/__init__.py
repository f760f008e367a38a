"""Metrics: what they are, the state that they keep while rows go by, and their intervals."""
