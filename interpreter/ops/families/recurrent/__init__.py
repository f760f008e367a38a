"""Operators that carry state from step to step. `sequence` runs a cell over time; the other modules supply cells."""
