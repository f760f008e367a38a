"""Measures each batch of predictions on the workers, and adds the figures to a tally."""
