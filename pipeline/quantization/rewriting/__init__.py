"""Rewrites a float module into a quantized one, given a precision for each layer."""
