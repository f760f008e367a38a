"""Declarations of metrics, the accumulators that add them up, and their intervals."""
