"""Rows that are sequences: running them step after step, and following a model along the steps."""
