"""Rounds real weights to integer codes."""
