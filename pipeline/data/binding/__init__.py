"""Decides which column feeds which input, and through which transforms."""
